/* Linear and cubic resizing of integer images. */
#include "q_operators.h"

static int64_t interpolate(const q_resample_layer *layer, const uint8_t *channel, int32_t y, int32_t x)
{
    const int32_t pixel_bytes = layer->channels * layer->type, rows = layer->y.taps, columns = layer->x.taps;
    int64_t sum = 0;
    int32_t i, j;
    for (i = y * rows; i < (y + 1) * rows; ++i) {
        const uint8_t *row = channel + layer->y.positions[i] * layer->width * pixel_bytes;
        int32_t across = 0;
        for (j = x * columns; j < (x + 1) * columns; ++j) {
            const int32_t value = q_read(row + layer->x.positions[j] * pixel_bytes, layer->type, 0);
            across += (value - layer->zero_point) * layer->x.weights[j];
        }
        sum += (int64_t)across * layer->y.weights[i];
    }
    return sum;
}

void q_resample(const q_resample_layer *layer, const void *input, void *output)
{
    const uint8_t *image = input;
    int32_t n, y, x, channel, at = 0;
    for (n = 0; n < layer->images; ++n, image += layer->height * layer->width * layer->channels * layer->type) {
        for (y = 0; y < layer->y.size; ++y) {
            for (x = 0; x < layer->x.size; ++x) {
                for (channel = 0; channel < layer->channels; ++channel) {
                    q_finish(&layer->requantize, 0, interpolate(layer, image + channel * layer->type, y, x), output, at++);
                }
            }
        }
    }
}
