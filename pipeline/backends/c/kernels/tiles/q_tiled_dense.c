/* Convolutions and matrix products on a microcontroller, from 8 or 16 bits to anything. */
#define Q_DENSE_LOOPS
#include "q_tiles.h"

#if Q_TILES
Q_OUT_OF_LINE void gather_tile(const q_conv_layer *layer, q_cursor *cursor, uint8_t *patches)
{
    q_gather(layer, cursor, patches, Q_PIXELS);
}

Q_OUT_OF_LINE void gather_pixel(const q_conv_layer *layer, q_cursor *cursor, uint8_t *patches)
{
    q_gather(layer, cursor, patches, 1);
}

/* For four-bit weights and sums in chunks. Returns the next block's weights. */
Q_OUT_OF_LINE const int8_t *run_chunks(const q_block *block, uint8_t *work, const int8_t *weights)
{
    const q_conv_layer *layer = block->layer;
    const q_tiling *t = layer->tiling;
    const int32_t pairs = (block->count + 1) >> 1;
    int32_t done;
    for (done = 0; done < t->steps; done += t->chunk) {
        const int32_t steps = Q_MIN(t->chunk, t->steps - done), count = 2 * Q_STEP(layer) * pairs * steps;
        const uint8_t *patches = work + done * Q_PATCH_STEP(block->pixels, layer->type);
        const int8_t *bytes = weights;
#if Q_FOUR_BITS
        if (t->four_bits) bytes = q_unpack((int8_t *)work + t->unpacked, weights, count);
#endif
        q_products(layer, patches, bytes, steps, pairs, block->sums, block->pixels);
        weights += count >> t->four_bits;
        if (layer->requantize.quick) q_finish_sums(block);
        else q_total_sums(block, (q_total *)(void *)(work + t->totals), !done, done + steps == t->steps);
    }
    return weights;
}

static void run_group(q_block *block, const q_band *band, int32_t group)
{
    const q_conv_layer *layer = block->layer;
    const q_tiling *t = layer->tiling;
    const int32_t first = group * t->group_outputs, end = first + t->group_outputs;
    const int32_t pixel_bytes = layer->out_channels * layer->requantize.type;
    const int simple = layer->requantize.quick && !t->four_bits;
    q_cursor cursor = q_start(band, group * t->group_input_bytes);
    int32_t left;
    block->output = band->output;
    for (left = band->rows * band->columns; left; left -= block->pixels) {
        const int8_t *weights = (const int8_t *)layer->weights + group * t->group_weight_bytes;
        block->pixels = left < t->pixels ? 1 : t->pixels;
        (block->pixels == 1 ? gather_pixel : gather_tile)(layer, &cursor, band->work);
        for (block->first = first; block->first < end; block->first += t->block) {
            block->count = Q_MIN(t->block, end - block->first);
            if (simple) {
                q_products(layer, band->work, weights, t->steps, (block->count + 1) >> 1, block->sums, block->pixels);
                q_finish_sums(block);
                weights += Q_STEP(layer) * t->block * t->steps;
            } else {
                weights = run_chunks(block, band->work, weights);
            }
        }
        block->output += block->pixels * pixel_bytes;
    }
}

void q_tiled_dense(const q_conv_layer *layer, const q_band *band)
{
    q_block block;
    int32_t group;
    block.layer = layer;
    block.sums = (q_sum *)(void *)(band->work + layer->tiling->sums);
    for (group = 0; group < layer->groups; ++group) run_group(&block, band, group);
}
#endif
