/* The part of a pooling window that lies inside the image. */
#ifndef Q_WINDOW_H
#define Q_WINDOW_H

#include "q_kernels.h"

typedef struct { int32_t first, count; } q_reach;

Q_INLINE q_reach q_clip(int32_t start, int32_t kernel, int32_t dilation, int32_t size)
{
    q_reach reach;
    reach.first = start;
    reach.count = kernel;
    for (; reach.first < 0; reach.first += dilation) --reach.count;
    while (reach.first + (reach.count - 1) * dilation >= size) --reach.count;
    return reach;
}

Q_INLINE q_reach q_rows(const q_window *w, int32_t y)
{
    return q_clip(y * w->stride_y - w->pad_top, w->kernel_y, w->dilation_y, w->height);
}

Q_INLINE q_reach q_columns(const q_window *w, int32_t x)
{
    return q_clip(x * w->stride_x - w->pad_left, w->kernel_x, w->dilation_x, w->width);
}

/* A window's elements for channel 0 are at first + row * row_step + column * column_step. */
typedef struct { int32_t first, rows, columns, row_step, column_step; } q_patch;

Q_INLINE q_patch q_make_patch(const q_window *w, int32_t image, q_reach rows, q_reach columns)
{
    q_patch patch;
    patch.first = ((image * w->height + rows.first) * w->width + columns.first) * w->channels;
    patch.rows = rows.count;
    patch.columns = columns.count;
    patch.row_step = w->dilation_y * w->width * w->channels;
    patch.column_step = w->dilation_x * w->channels;
    if (patch.columns == 1) { /* Keeps the longer loop innermost. */
        patch.columns = patch.rows;
        patch.column_step = patch.row_step;
        patch.rows = 1;
    }
    return patch;
}

#endif
