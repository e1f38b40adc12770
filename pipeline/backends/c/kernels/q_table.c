/* Any function of one integer tensor, by look-up. The output may be the input if it is no wider. */
#include "q_kernels.h"

static int32_t look_up(const q_table_layer *layer, int32_t channel, int32_t value)
{
    const int32_t entry = channel * layer->entries + (value >> layer->shift), past = value & ((1 << layer->shift) - 1);
    const int32_t left = q_read(layer->tables, layer->out_type, entry);
    const int32_t rise = past ? q_read(layer->tables, layer->out_type, entry + 1) - left : 0;
    return left + ((rise * past + (1 << layer->shift >> 1)) >> layer->shift);
}

void q_table(const q_table_layer *layer, const void *input, void *output)
{
    const int32_t pixels = layer->pixels, channels = layer->channels;
    const uint8_t *quantized = input, *tables = layer->tables;
    uint8_t *results = output;
    int32_t pixel, channel, at = 0;
    if (layer->type == Q_U16 || layer->out_type == Q_U16) {
        for (pixel = 0; pixel < pixels; ++pixel) {
            for (channel = 0; channel < channels; ++channel, ++at) {
                q_write(output, layer->out_type, at, look_up(layer, channel, q_read(input, layer->type, at)));
            }
        }
    } else if (channels == 1) {
        for (; at < pixels; ++at) results[at] = tables[quantized[at]];
    } else {
        for (pixel = 0; pixel < pixels; ++pixel) {
            for (channel = 0; channel < channels; ++channel, ++at) results[at] = tables[256 * channel + quantized[at]];
        }
    }
}
