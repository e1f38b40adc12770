/* The inner loop of dense convolutions and matrix products. */
#ifndef Q_TILE_H
#define Q_TILE_H

#include "q_cursor.h"
#include "q_vector.h"

#define Q_BLOCK 16 /* Output channels whose weights are packed together. */
#define Q_MOST_PIXELS Q_TILE_PIXELS(1)

/* Neighbouring output channels of one group that are computed together. */
typedef struct {
    const int8_t *weights;
    int32_t input_offset, first, count, tap_step, vector_step;
} q_strip;

/* The strip from `channel` of `group`, of at most `vectors` vectors. A last, narrower block stands alone. */
Q_INLINE q_strip q_make_strip(const q_conv_layer *layer, int32_t group, int32_t channel, int32_t vectors)
{
    const int32_t channels = layer->out_channels / layer->groups, whole = channels - channels % Q_BLOCK;
    const int32_t block = group * channels + channel - channel % Q_BLOCK;
    q_strip strip;
    strip.weights = (const int8_t *)layer->weights + 4 * (block * layer->taps + channel % Q_BLOCK);
    strip.input_offset = group * (layer->channels / layer->groups);
    strip.first = group * channels + channel;
    strip.count = Q_MIN(vectors * Q_LANES, (channel < whole ? whole : channels) - channel);
    strip.tap_step = 4 * (channel < whole ? Q_BLOCK : channels - whole);
    strip.vector_step = 4 * Q_LANES * (Q_LANES == Q_BLOCK ? layer->taps : 1);
    return strip;
}

/* `pixels`, `vectors` and `large` must be constants. */
Q_INLINE void q_add_products(q_vec acc[][Q_TILE_VECTORS], const q_conv_layer *layer, const q_strip *strip,
                             const uint8_t *const *windows, int pixels, int vectors, int large)
{
    const int32_t *offset = layer->tap_offsets, *const end = offset + layer->taps;
    const ptrdiff_t vector_step = Q_LANES == Q_BLOCK ? strip->vector_step : 4 * Q_LANES, tap_step = strip->tap_step;
    const int8_t *packed = strip->weights;
    int p, j;
    do {
        const ptrdiff_t at = *offset;
        q_weights weights[Q_TILE_VECTORS];
        Q_UNROLL for (j = 0; j < vectors; ++j) weights[j] = q_load_weights(packed + j * vector_step, large);
        Q_UNROLL for (p = 0; p < pixels; ++p) {
            const q_quad input = q_load_quad(windows[p] + at, large);
            Q_UNROLL for (j = 0; j < vectors; ++j) acc[p][j] = q_dot(acc[p][j], input, weights[j], large);
        }
        packed += tap_step;
    } while (++offset != end);
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        Q_UNROLL for (j = 0; j < vectors; ++j) acc[p][j] = q_settle(acc[p][j]);
    }
}

#endif
