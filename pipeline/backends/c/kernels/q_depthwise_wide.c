/* Depthwise convolutions with a 16-bit or float side, or sums past 32 bits. */
#include "q_kernels.h"

#if !Q_TILES

#define RUN 16 /* Channels summed together, in a loop that compilers vectorize. */

/* A staged byte, as the signed or unsigned number that the bias expects. */
#define STAGED(byte) (((byte) ^ Q_INPUT_FLIP) - Q_INPUT_FLIP)

static void add_plane(const q_conv_layer *layer, const uint8_t *window, int32_t channel, int32_t count,
                      int32_t *restrict acc)
{
    const int8_t *weights = (const int8_t *)layer->weights + channel;
    int32_t tap, i;
    for (tap = 0; tap < layer->taps; ++tap, weights += layer->channels) {
        const uint8_t *input = window + layer->tap_offsets[tap] + channel;
        for (i = 0; i < (Q_SLACK >= RUN ? RUN : count); ++i) acc[i] += (int16_t)(STAGED(input[i]) * weights[i]);
    }
}

static void run_pixel(const q_conv_layer *layer, const uint8_t *window, void *output, int32_t index)
{
    int32_t channel, i;
    for (channel = 0; channel < layer->channels; channel += RUN) {
        const int32_t count = Q_MIN(RUN, layer->channels - channel);
        const int64_t *bias = (const int64_t *)layer->bias + channel;
        int32_t low[RUN] = {0}, high[RUN] = {0};
        add_plane(layer, window, channel, count, low);
        if (layer->type == Q_U16) add_plane(layer, window + layer->band_bytes, channel, count, high);
        for (i = 0; i < count; ++i) {
            const int64_t sum = bias[i] + low[i] + 256 * (int64_t)high[i];
            q_finish(&layer->requantize, channel + i, sum, output, index + channel + i);
        }
    }
}

void q_depthwise_wide(const q_conv_layer *layer, const q_band *band)
{
    int32_t y, x;
    for (y = 0; y < band->rows; ++y) {
        for (x = 0; x < band->columns; ++x) {
            run_pixel(layer, band->input + y * band->row_step + x * band->column_step, band->output,
                      (y * band->columns + x) * layer->channels);
        }
    }
}
#endif
