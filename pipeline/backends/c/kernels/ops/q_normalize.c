/* Layer, instance, group, RMS and L2 normalization, along rows of integers. */
#include "q_operators.h"

/* Rounded down, for a value from 2^60 up to 2^62. */
static uint32_t square_root(uint64_t value)
{
    uint32_t root = UINT32_C(1) << 30, bit;
    for (bit = root >> 1; bit; bit >>= 1) {
        if ((uint64_t)(root | bit) * (root | bit) <= value) root |= bit;
    }
    return root;
}

/* In 16ths of a step. */
static int32_t middle(const q_normalize_layer *layer, const void *row)
{
    uint64_t sum = 0;
    int32_t i;
    if (!layer->centred) return 16 * layer->zero_point;
    for (i = 0; i < layer->columns; ++i) sum += (uint32_t)q_read(row, layer->type, i);
    return (int32_t)((16 * sum + (uint32_t)layer->columns / 2) / (uint32_t)layer->columns);
}

void q_normalize(const q_normalize_layer *layer, const void *input, void *output)
{
    const int32_t type = layer->type, columns = layer->columns;
    int32_t first, i, parameter = 0, served = 0;
    for (first = 0; first < layer->rows * columns; first += columns) {
        const int32_t centre = middle(layer, (const uint8_t *)input + first * type);
        int64_t squares = *layer->epsilon, inverse;
        int32_t doublings = 0;
        for (i = first; i < first + columns; ++i) {
            const int32_t distance = 16 * q_read(input, type, i) - centre;
            squares += (int64_t)distance * distance;
        }
        for (; squares < INT64_C(1) << 60; squares *= 4) ++doublings;
        /* No distance passes the root of the squares, so that its product with this stays within 2^61. */
        inverse = (int64_t)((UINT64_C(1) << 60) / square_root((uint64_t)squares) << doublings);
        for (i = first; i < first + columns; ++i) {
            const int64_t share = q_round_shift((16 * q_read(input, type, i) - centre) * inverse, 36);
            q_finish(&layer->requantize, 0, share * layer->gains[parameter] + layer->bias[parameter], output, i);
            if (++served < layer->run) continue;
            served = 0;
            if (++parameter == layer->count) parameter = 0;
        }
    }
}
