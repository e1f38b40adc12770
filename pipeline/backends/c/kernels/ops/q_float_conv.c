/* Convolutions and matrix products of floats, for layers that the plan keeps in float. */
#include "q_operators.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define TILE 4 /* Output channels that share each load of the input. */

/* Adds the products of one input pixel's `depth` channels to `tile` sums, whose weights lie `step` apart. */
Q_INLINE void add_products(float *sums, int tile, const void *values, const void *weights, int32_t first, int32_t step,
                           int32_t depth, int bytes)
{
    int32_t i;
    int j;
    for (i = 0; i < depth; ++i) {
        const float x = q_read_float(values, i);
        Q_UNROLL for (j = 0; j < tile; ++j) {
            const int32_t at = first + j * step + i;
            sums[j] += x * (bytes ? (float)((const int8_t *)weights)[at] : q_read_float(weights, at));
        }
    }
}

/* `tile` channels of the pixel whose window starts at `top` and `left`. */
Q_INLINE void compute(const q_float_conv_layer *layer, const uint8_t *image, const void *weights, int32_t top,
                      int32_t left, int32_t channel, int tile, void *pixel)
{
    const q_window *w = &layer->window;
    const int32_t depth = w->channels / layer->groups, step = w->kernel_y * w->kernel_x * depth;
    float sums[TILE] = {0};
    int32_t row, column, first = channel * step;
    int j;
    for (row = 0; row < w->kernel_y; ++row) {
        for (column = 0; column < w->kernel_x; ++column, first += depth) {
            const int32_t y = top + row * w->dilation_y, x = left + column * w->dilation_x;
            const uint8_t *values;
            if (y < 0 || y >= w->height || x < 0 || x >= w->width) continue;
            values = image + 4 * (y * w->width + x) * w->channels;
            if (layer->scales) add_products(sums, tile, values, weights, first, step, depth, 1);
            else add_products(sums, tile, values, weights, first, step, depth, 0);
        }
    }
    Q_UNROLL for (j = 0; j < tile; ++j) {
        if (layer->scales) sums[j] *= layer->scales[channel + j];
        q_write_float(pixel, channel + j, layer->bias ? sums[j] + layer->bias[channel + j] : sums[j]);
    }
}

Q_OUT_OF_LINE void compute_pixel(const q_float_conv_layer *layer, const uint8_t *image, const void *weights, int32_t top,
                                 int32_t left, void *pixel)
{
    const int32_t width = layer->out_channels / layer->groups;
    int32_t channel = 0, end;
    for (end = width; end <= layer->out_channels; end += width, image += 4 * (layer->window.channels / layer->groups)) {
        for (; channel + TILE <= end; channel += TILE) compute(layer, image, weights, top, left, channel, TILE, pixel);
        for (; channel < end; ++channel) compute(layer, image, weights, top, left, channel, 1, pixel);
    }
}

void q_float_conv(const q_float_conv_layer *layer, const void *input, const void *weights, void *output)
{
    const q_window *w = &layer->window;
    const uint8_t *image = input;
    uint8_t *pixel = output;
    int32_t n, y, x;
    for (n = 0; n < w->images; ++n, image += 4 * w->height * w->width * w->channels) {
        for (y = 0; y < w->out_height; ++y) {
            for (x = 0; x < w->out_width; ++x, pixel += 4 * layer->out_channels) {
                compute_pixel(layer, image, weights, y * w->stride_y - w->pad_top, x * w->stride_x - w->pad_left, pixel);
            }
        }
    }
}
