/* Softmax along rows of integers, as between the two products of attention. */
#include "q_operators.h"

/* In Q22. */
static int32_t weight(const q_softmax_layer *layer, int32_t below)
{
    const int64_t exponent = q_round_shift((int64_t)below * layer->factor, layer->shift);
    const int32_t t = (int32_t)Q_MIN(exponent, 24 << 16), entry = t >> 10 & 63, left = layer->powers[entry];
    const int32_t power = left - (((left - layer->powers[entry + 1]) * (t & 1023) + 512) >> 10);
    return (power + (1 << (t >> 16) >> 1)) >> (t >> 16);
}

void q_integer_softmax(const q_softmax_layer *layer, const void *input, void *output)
{
    const int32_t type = layer->type, columns = layer->columns;
    int32_t first, i;
    for (first = 0; first < layer->rows * columns; first += columns) {
        int32_t peak = 0;
        int64_t total = 0, inverse;
        for (i = first; i < first + columns; ++i) peak = Q_MAX(peak, q_read(input, type, i));
        for (i = first; i < first + columns; ++i) total += weight(layer, peak - q_read(input, type, i));
        inverse = (int64_t)((UINT64_C(1) << 60) / (uint64_t)total);
        for (i = first; i < first + columns; ++i) {
            const int64_t share = q_round_shift(weight(layer, peak - q_read(input, type, i)) * inverse, 36);
            q_finish(&layer->requantize, 0, share, output, i);
        }
    }
}
