/* Convolutions on microcontrollers. A tile of pixels by a block of channels is summed into scratch, and requantized
 * from there. Each family of cores brings its own inner loops, and schedule/tiles.py packs the weights for them:
 *
 * Q_PIXELS, Q_STEP   the pixels of a dense tile, and the inputs that its loop takes in one step.
 * q_gather           copies windows into patches, in the form that q_products reads.
 * q_products         sums `steps` steps of 1 or Q_PIXELS patches for `pairs` pairs of channels.
 * q_channel_products the same for a depthwise layer, Q_DEPTHWISE_LANES channels at a time, from the band itself.
 * Q_SUM_ROW          the distance between two pixels' sums.
 *
 * Sums wrap in 32 bits. The exporter makes sure that each one's true value fits, if need be by cutting it in chunks. */
#ifndef Q_TILES_H
#define Q_TILES_H

#include "q_cursor.h"

#ifdef __GNUC__ /* These lie in the arena, which has no declared type. */
typedef int32_t __attribute__((may_alias)) q_sum;
typedef int64_t __attribute__((may_alias)) q_total;
typedef uint16_t __attribute__((may_alias)) q_half;
#else
typedef int32_t q_sum;
typedef int64_t q_total;
typedef uint16_t q_half;
#endif

#define Q_IS_WIDE(layer) (Q_WIDE_CONVS && (layer)->type == Q_U16)

/* Channels `first` to `first + count` of `pixels` neighbouring pixels, of which `output` is the first's start. */
typedef struct {
    const q_conv_layer *layer;
    q_sum *sums;
    uint8_t *output;
    int32_t first, count, pixels;
} q_block;

/* Requantizes the sums of a layer whose `quick` is set. */
void q_finish_sums(const q_block *block);

/* For any other layer: adds a chunk's sums to 64-bit totals, and requantizes those after the last. */
void q_total_sums(const q_block *block, q_total *totals, int is_first, int is_last);

/* Widens `count` four-bit weights to bytes at `to`, and returns that. */
const int8_t *q_unpack(int8_t *to, const int8_t *nibbles, int32_t count);

#if Q_TILES == Q_HELIUM_TILES
#include "q_tiles_helium.h"
#elif Q_TILES == Q_DSP_TILES
#include "q_tiles_dsp.h"
#elif Q_TILES
#include "q_tiles_plain.h"
#endif

#if Q_TILES
/* A depthwise layer's weights are few, so four-bit ones are unpacked all at once. */
Q_INLINE const int8_t *q_depthwise_weights(const q_conv_layer *layer, const q_band *band)
{
#if Q_FOUR_BITS
    const q_tiling *t = layer->tiling;
    if (t->four_bits) return q_unpack((int8_t *)band->work + t->unpacked, layer->weights, 2 * t->group_weight_bytes);
#endif
    return (void)band, layer->weights;
}
#endif

/* For kernels that saturate to whole bytes, on a layer that is clamped further. */
Q_INLINE void q_clamp_band(const q_conv_layer *layer, const q_band *band)
{
    const int32_t low = layer->requantize.low, high = layer->requantize.high;
    uint8_t *at = band->output, *const end = at + band->rows * band->columns * layer->out_channels;
    for (; (low || high != 255) && at != end; ++at) *at = (uint8_t)Q_MIN(Q_MAX(*at, low), high);
}

#endif
