/* Convolutions and matrix products with a 16-bit or float side, or sums past 32 bits. A 16-bit input is two 8-bit
 * products, of its low and its high bytes, joined in 64 bits. */
#include "q_kernels.h"

#if !Q_TILES
#include "q_tile.h"

#ifdef Q_PAIRS_SATURATE
#define LARGE 1
#else
#define LARGE 0
#endif

static void run_strip(const q_conv_layer *layer, const q_band *band, const q_strip *strip)
{
    const int32_t pixels = band->rows * band->columns, wide = layer->type == Q_U16;
    const int64_t *bias = (const int64_t *)layer->bias + strip->first;
    q_cursor cursor = q_start(band, strip->input_offset);
    int32_t pixel, i;
    for (pixel = 0; pixel < pixels; ++pixel) {
        const uint8_t *planes[2];
        q_vec acc[2][Q_TILE_VECTORS];
        int32_t low[Q_LANES], high[Q_LANES];
        planes[0] = q_next(&cursor);
        planes[1] = planes[0] + wide * layer->band_bytes;
        acc[0][0] = acc[1][0] = q_splat(0);
        if (wide) q_add_products(acc, layer, strip, planes, 2, 1, LARGE);
        else q_add_products(acc, layer, strip, planes, 1, 1, LARGE);
        q_store(low, acc[0][0]);
        q_store(high, acc[1][0]);
        for (i = 0; i < Q_LANES && i < strip->count; ++i) {
            q_finish(&layer->requantize, strip->first + i, bias[i] + low[i] + 256 * (int64_t)high[i], band->output,
                     pixel * layer->out_channels + strip->first + i);
        }
    }
}

void q_dense_wide(const q_conv_layer *layer, const q_band *band)
{
    const int32_t channels = layer->out_channels / layer->groups;
    int32_t group, channel;
    q_strip strip;
    for (group = 0; group < layer->groups; ++group) {
        for (channel = 0; channel < channels; channel += strip.count) {
            strip = q_make_strip(layer, group, channel, 1);
            run_strip(layer, band, &strip);
        }
    }
}
#endif
