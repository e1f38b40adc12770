/* PRelu and LeakyRelu on 16 bits, where a table that follows the bend would take kilobytes for each channel. */
#include "q_operators.h"

void q_leaky(const q_leaky_layer *layer, const void *input, void *output)
{
    int32_t pixel, channel, at = 0;
    for (pixel = 0; pixel < layer->pixels; ++pixel) {
        for (channel = 0; channel < layer->channels; ++channel, ++at) {
            const int32_t x = q_read(input, layer->type, at) - layer->zero_point;
            const int64_t sum = layer->bias[channel] + (int64_t)x * (x < 0 ? layer->below : layer->above)[channel];
            q_finish(&layer->requantize, channel, sum, output, at);
        }
    }
}
