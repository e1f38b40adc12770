/* Convolutions and matrix products from 8 bits to 8 bits, in tiles of pixels by channels that fill the registers. */
#include "q_tile.h"

Q_INLINE void run_tile(const q_conv_layer *layer, const q_strip *strip, const q_scaler *scaler, q_cursor *cursor,
                       uint8_t *output, int pixels, int vectors, int large)
{
    const int32_t *bias = (const int32_t *)layer->bias + strip->first;
    const uint8_t *factors = (const uint8_t *)layer->rescale.factors + 4 * strip->first, *windows[Q_MOST_PIXELS];
    const int32_t lift = layer->rescale.lift, pixel_step = layer->out_channels, count = strip->count;
    q_vec sums[Q_MOST_PIXELS][Q_TILE_VECTORS], factor[Q_TILE_VECTORS];
    int p, j;
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        windows[p] = q_next(cursor);
        Q_UNROLL for (j = 0; j < vectors; ++j) sums[p][j] = q_load(bias + j * Q_LANES);
    }
    q_add_products(sums, layer, strip, windows, pixels, vectors, large);
    Q_UNROLL for (j = 0; j < vectors; ++j) factor[j] = q_load(factors + 4 * j * Q_LANES);
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        q_vec codes[Q_TILE_VECTORS];
        Q_UNROLL for (j = 0; j < vectors; ++j) {
            codes[j] = q_scale(Q_LIFTS ? q_shift_left(sums[p][j], lift) : sums[p][j], factor[j], scaler);
        }
        q_store_codes(output + p * pixel_step, codes, vectors, count, scaler);
    }
}

Q_INLINE void run_strip(const q_conv_layer *shared_layer, const q_band *band, const q_strip *shared_strip, int vectors,
                        int large)
{
    /* Private copies stay in registers: a store of bytes might alias the originals. */
    const q_conv_layer layer = *shared_layer;
    const q_strip strip = *shared_strip;
    const q_scaler scaler = q_make_scaler(&layer.rescale);
    const int pixels = large ? 4 : Q_TILE_PIXELS(vectors);
    q_cursor cursor = q_start(band, strip.input_offset);
    uint8_t *output = band->output + strip.first;
    int32_t left = band->rows * band->columns;
    for (; left >= pixels; left -= pixels, output += pixels * layer.out_channels) {
        run_tile(&layer, &strip, &scaler, &cursor, output, pixels, vectors, large);
    }
#if Q_MOST_PIXELS > 4
    for (; pixels > 4 && left >= 3; left -= 3, output += 3 * layer.out_channels) {
        run_tile(&layer, &strip, &scaler, &cursor, output, 3, vectors, large);
    }
#endif
    for (; left; --left, output += layer.out_channels) run_tile(&layer, &strip, &scaler, &cursor, output, 1, vectors, large);
}

#define STRIP(name, vectors, large)                                                              \
    Q_OUT_OF_LINE void name(const q_conv_layer *layer, const q_band *band, const q_strip *strip) \
    {                                                                                            \
        run_strip(layer, band, strip, vectors, large);                                           \
    }

STRIP(strip_of_1, 1, 0)
STRIP(strip_of_2, 2, 0)
#if Q_TILE_VECTORS == 4
STRIP(strip_of_3, 3, 0)
STRIP(strip_of_4, 4, 0)
#endif
#ifdef Q_PAIRS_SATURATE
STRIP(large_strip_of_1, 1, 1)
STRIP(large_strip_of_2, 2, 1)
#endif

static void choose_strip(const q_conv_layer *layer, const q_band *band, const q_strip *strip)
{
    const int32_t vectors = (strip->count + Q_LANES - 1) / Q_LANES;
#ifdef Q_PAIRS_SATURATE
    if (layer->large_weights) {
        (vectors == 2 ? large_strip_of_2 : large_strip_of_1)(layer, band, strip);
        return;
    }
#endif
#if Q_TILE_VECTORS == 4
    if (vectors > 2) {
        (vectors == 4 ? strip_of_4 : strip_of_3)(layer, band, strip);
        return;
    }
#endif
    (vectors == 2 ? strip_of_2 : strip_of_1)(layer, band, strip);
}

void q_dense(const q_conv_layer *layer, const q_band *band)
{
    const int32_t channels = layer->out_channels / layer->groups;
    int32_t group, channel;
    q_strip strip;
    for (group = 0; group < layer->groups; ++group) {
        for (channel = 0; channel < channels; channel += strip.count) {
            strip = q_make_strip(layer, group, channel, Q_TILE_VECTORS);
            choose_strip(layer, band, &strip);
        }
    }
}
