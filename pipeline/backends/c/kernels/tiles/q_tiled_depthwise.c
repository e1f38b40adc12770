/* Depthwise convolutions of any shape on a microcontroller, from 8 or 16 bits to anything. */
#define Q_DEPTHWISE_LOOPS
#include "q_tiles.h"

#if Q_TILES
#if Q_TILES == Q_HELIUM_TILES /* Its loops are functions already. */
#define LINKAGE Q_INLINE
#else
#define LINKAGE Q_OUT_OF_LINE
#endif

#define PRODUCTS(name, wide)                                                                                      \
    LINKAGE void name(const uint8_t *const *windows, const int32_t *offsets, const int8_t *weights, int32_t taps, \
                      int32_t groups, q_sum *sums)                                                                \
    {                                                                                                             \
        q_channel_products(windows, offsets, weights, taps, groups, sums, wide);                                  \
    }

PRODUCTS(byte_products, 0)
PRODUCTS(wide_products, 1)

/* Returns the next block's weights. */
Q_INLINE const int8_t *run_block(const q_block *block, const uint8_t *const *windows, uint8_t *work,
                                 const int8_t *weights)
{
    const q_conv_layer *layer = block->layer;
    const int32_t groups = (int32_t)((uint32_t)(block->count + Q_DEPTHWISE_LANES - 1) / Q_DEPTHWISE_LANES);
    int32_t done = 0;
    do {
        const int32_t taps = Q_MIN(layer->tiling->chunk, layer->taps - done);
        if (Q_IS_WIDE(layer)) wide_products(windows, layer->tap_offsets + done, weights, taps, groups, block->sums);
        else byte_products(windows, layer->tap_offsets + done, weights, taps, groups, block->sums);
        weights += Q_DEPTHWISE_LANES * groups * taps;
        if (layer->requantize.quick) {
            q_finish_sums(block);
            break;
        }
        q_total_sums(block, (q_total *)(void *)(work + layer->tiling->totals), !done, done + taps == layer->taps);
        done += taps;
    } while (done < layer->taps);
    return weights;
}

void q_tiled_depthwise(const q_conv_layer *layer, const q_band *band)
{
    const q_tiling *t = layer->tiling;
    const int32_t channels = layer->channels;
    const int8_t *const all = q_depthwise_weights(layer, band);
    q_cursor cursor = q_start(band, 0);
    q_block block;
    int32_t left;
    block.layer = layer;
    block.sums = (q_sum *)(void *)(band->work + t->sums);
    block.output = band->output;
    for (left = band->rows * band->columns; left; left -= block.pixels) {
        const int8_t *weights = all;
        const uint8_t *windows[2];
        block.pixels = Q_MIN(left, Q_DEPTHWISE_PIXELS);
        windows[0] = q_next(&cursor);
        windows[1] = block.pixels > 1 ? q_next(&cursor) : windows[0];
        for (block.first = 0;; windows[0] += t->block * layer->type, windows[1] += t->block * layer->type) {
            block.count = Q_MIN(t->block, channels - block.first);
            weights = run_block(&block, windows, band->work, weights);
            if ((block.first += t->block) >= channels) break;
        }
        block.output += block.pixels * channels * layer->requantize.type;
    }
}
#endif
