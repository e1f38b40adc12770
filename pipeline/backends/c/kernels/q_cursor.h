/* A cursor over a band's windows. */
#ifndef Q_CURSOR_H
#define Q_CURSOR_H

#include "q_kernels.h"

typedef struct {
    const uint8_t *window;
    int32_t columns_left, columns, column_step, row_skip;
} q_cursor;

Q_INLINE q_cursor q_start(const q_band *band, int32_t offset)
{
    q_cursor cursor;
    cursor.window = band->input + offset;
    cursor.columns_left = cursor.columns = band->columns;
    cursor.column_step = band->column_step;
    cursor.row_skip = band->row_step - band->columns * band->column_step;
    return cursor;
}

Q_INLINE const uint8_t *q_next(q_cursor *cursor)
{
    const uint8_t *window;
    if (cursor->columns_left == 0) {
        cursor->columns_left = cursor->columns;
        cursor->window += cursor->row_skip;
    }
    window = cursor->window;
    cursor->window += cursor->column_step;
    --cursor->columns_left;
    return window;
}

#endif
