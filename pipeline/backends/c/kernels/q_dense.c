/* Convolutions and matrix products from 8 bits to 8 bits, in tiles of pixels by channels that fill the registers. */
#include "q_kernels.h"

#if !Q_TILES
#include "q_tile.h"

enum { PLAIN, LARGE, PAIRED };

#ifdef Q_AVX512
/* With one vector of channels, every product needs a load, and loads set the pace. Loading two taps at once halves
 * them: each channel then has two lanes, in two vectors of eight channels, which are added at the end. */
Q_INLINE void add_paired_products(q_vec acc[][Q_TILE_VECTORS], const q_conv_layer *layer, const q_strip *strip,
                                  const uint8_t *const *windows, int pixels)
{
    const int32_t *offset = layer->tap_offsets, *const end = offset + layer->taps;
    const ptrdiff_t tap_step = strip->tap_step;
    const int8_t *packed = strip->weights;
    q_vec front[Q_MOST_PIXELS], back[Q_MOST_PIXELS];
    int p;
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        front[p] = _mm512_unpacklo_epi32(acc[p][0], q_splat(0));
        back[p] = _mm512_unpackhi_epi32(acc[p][0], q_splat(0));
    }
    do {
        const ptrdiff_t at = *offset;
        const q_vec first = q_load(packed), second = q_load(packed + tap_step);
        const q_vec low = _mm512_unpacklo_epi32(first, second), high = _mm512_unpackhi_epi32(first, second);
        Q_UNROLL for (p = 0; p < pixels; ++p) {
            int64_t octet;
            memcpy(&octet, windows[p] + at, 8);
            front[p] = q_dot(front[p], _mm512_set1_epi64(octet), low, 0);
            back[p] = q_dot(back[p], _mm512_set1_epi64(octet), high, 0);
        }
        packed += 2 * tap_step;
    } while ((offset += 2) != end);
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        const q_real a = _mm512_castsi512_ps(q_settle(front[p])), b = _mm512_castsi512_ps(q_settle(back[p]));
        acc[p][0] = q_add(_mm512_castps_si512(_mm512_shuffle_ps(a, b, 0x88)),
                           _mm512_castps_si512(_mm512_shuffle_ps(a, b, 0xDD)));
    }
}
#endif

Q_INLINE void store_pixels(q_vec acc[][Q_TILE_VECTORS], const q_vec *factors, int32_t left_shift, const q_scaler *scaler,
                           uint8_t *output, int pixels, int vectors, int32_t count)
{
    q_vec quantized[Q_TILE_VECTORS];
    int p, j;
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        Q_UNROLL for (j = 0; j < vectors; ++j) {
            quantized[p * vectors + j] =
                q_scale(Q_LEFT_SHIFTS ? q_shift_left(acc[p][j], left_shift) : acc[p][j], factors[j], scaler);
        }
    }
    q_store_quantized(output, quantized, pixels * vectors, count, scaler);
}

Q_INLINE void run_tile(const q_conv_layer *layer, const q_strip *strip, const q_scaler *scaler, q_cursor *cursor,
                       uint8_t *output, int pixels, int vectors, int method)
{
    const int32_t *bias = (const int32_t *)layer->bias + strip->first;
    const uint8_t *factors = (const uint8_t *)layer->requantize.factors + 4 * strip->first, *windows[Q_MOST_PIXELS];
    const int32_t left_shift = layer->requantize.left_shift, pixel_step = layer->out_channels, count = strip->count;
    const int together = Q_LANES > 1 ? Q_TILE_VECTORS / vectors : 1; /* Pixels that one store can take. */
    q_vec acc[Q_MOST_PIXELS][Q_TILE_VECTORS], factor[Q_TILE_VECTORS];
    int p, j;
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        windows[p] = q_next(cursor);
        Q_UNROLL for (j = 0; j < vectors; ++j) acc[p][j] = q_load(bias + j * Q_LANES);
    }
#ifdef Q_AVX512
    if (method == PAIRED) add_paired_products(acc, layer, strip, windows, pixels);
#endif
    if (method != PAIRED) q_add_products(acc, layer, strip, windows, pixels, vectors, method == LARGE);
    Q_UNROLL for (j = 0; j < vectors; ++j) factor[j] = q_load(factors + 4 * j * Q_LANES);
    if (together > 1 && pixels % together == 0 && count == vectors * Q_LANES && count == pixel_step) {
        Q_UNROLL for (p = 0; p < pixels; p += together) {
            store_pixels(acc + p, factor, left_shift, scaler, output + p * pixel_step, together, vectors,
                         together * vectors * Q_LANES);
        }
        return;
    }
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        store_pixels(acc + p, factor, left_shift, scaler, output + p * pixel_step, 1, vectors, count);
    }
}

Q_INLINE void run_strip(const q_conv_layer *shared_layer, const q_band *band, const q_strip *shared_strip, int vectors,
                        int method)
{
    /* Private copies stay in registers: a store of bytes might alias the originals. */
    const q_conv_layer layer = *shared_layer;
    const q_strip strip = *shared_strip;
    const q_scaler scaler = q_make_scaler(&layer.requantize);
    const int pixels = method == LARGE ? 4 : Q_TILE_PIXELS(vectors);
    q_cursor cursor = q_start(band, strip.input_offset);
    uint8_t *output = band->output + strip.first;
    int32_t left = band->rows * band->columns;
    for (; left >= pixels; left -= pixels, output += pixels * layer.out_channels) {
        run_tile(&layer, &strip, &scaler, &cursor, output, pixels, vectors, method);
    }
#if Q_MOST_PIXELS > 4
    for (; pixels > 4 && left >= 3; left -= 3, output += 3 * layer.out_channels) {
        run_tile(&layer, &strip, &scaler, &cursor, output, 3, vectors, method);
    }
#endif
    for (; left; --left, output += layer.out_channels) {
        run_tile(&layer, &strip, &scaler, &cursor, output, 1, vectors, method);
    }
}

#define STRIP(name, vectors, method)                                                             \
    Q_OUT_OF_LINE void name(const q_conv_layer *layer, const q_band *band, const q_strip *strip) \
    {                                                                                            \
        run_strip(layer, band, strip, vectors, method);                                          \
    }

STRIP(strip_of_1, 1, PLAIN)
STRIP(strip_of_2, 2, PLAIN)
#if Q_TILE_VECTORS == 4
STRIP(strip_of_3, 3, PLAIN)
STRIP(strip_of_4, 4, PLAIN)
#endif
#ifdef Q_PAIRS_SATURATE
STRIP(large_strip_of_1, 1, LARGE)
STRIP(large_strip_of_2, 2, LARGE)
#endif
#ifdef Q_AVX512
STRIP(paired_strip, 1, PAIRED)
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
#ifdef Q_AVX512
    if (vectors == 1 && layer->paired_taps && layer->taps >= 12) {
        paired_strip(layer, band, strip);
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
#endif
