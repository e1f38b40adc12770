/* ArgMax, ArgMin and ReduceMin along rows. */
#include "q_operators.h"

static int is_above(int32_t type, const void *row, int32_t a, int32_t b)
{
    if (type == Q_FLOAT) return q_read_float(row, a) > q_read_float(row, b);
    return q_read(row, type, a) > q_read(row, type, b);
}

void q_extreme(const q_extreme_layer *layer, const void *input, void *output)
{
    const int32_t type = layer->type, columns = layer->columns;
    const uint8_t *row = input;
    int32_t n, i;
    for (n = 0; n < layer->rows; ++n, row += columns * type) {
        int32_t best = layer->last ? columns - 1 : 0;
        for (i = 1; i < columns; ++i) {
            const int32_t next = layer->last ? columns - 1 - i : i;
            if (layer->smallest ? is_above(type, row, best, next) : is_above(type, row, next, best)) best = next;
        }
        if (layer->index) q_write_float(output, n, (float)best);
        else memcpy((uint8_t *)output + n * type, row + best * type, (size_t)type);
    }
}
