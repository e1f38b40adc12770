/* Average pooling and means. The divisor is part of the rescaling factor. */
#include "q_vector.h"
#include "q_window.h"

#define VECTORS (Q_SLACK < 64 ? 4 : 1) /* On a microcontroller, they share the loop's own instructions. */

/* Adds a window's bytes to the sums of VECTORS vectors of channels. */
Q_INLINE void add_window(q_vec *acc, const uint8_t *corner, const q_patch *patch)
{
    const int32_t step = patch->column_step;
    int32_t y, x;
    int j;
    for (y = 0; y < patch->rows; ++y) {
        const uint8_t *at = corner + y * patch->row_step;
        for (x = patch->columns; x; --x) {
            Q_UNROLL for (j = 0; j < VECTORS; ++j) acc[j] = q_add(acc[j], q_widen(at + j * Q_LANES));
            at += step;
        }
    }
}

static void pool_bytes(const q_average_layer *layer, const uint8_t *input, const q_patch *patch, int32_t factor,
                       uint8_t *output)
{
    const q_scaler scaler = q_make_scaler(&layer->requantize);
    const q_vec factors = q_load_factor(&layer->requantize, factor);
    const int32_t channels = layer->window.channels;
    int32_t channel;
    int j;
    for (channel = 0; channel < channels; channel += VECTORS * Q_LANES) {
        q_vec acc[VECTORS];
        Q_UNROLL for (j = 0; j < VECTORS; ++j) acc[j] = q_splat(-layer->zero_point * patch->rows * patch->columns);
        add_window(acc, input + patch->first + channel, patch);
        Q_UNROLL for (j = 0; j < VECTORS; ++j) {
            const int32_t first = channel + j * Q_LANES;
            const q_vec quantized = q_scale(q_shift_left(acc[j], layer->requantize.left_shift), factors, &scaler);
            if (first < channels) q_store_vector(output + first, quantized, Q_MIN(Q_LANES, channels - first), &scaler);
        }
    }
}

static void pool_wide(const q_average_layer *layer, const void *input, const q_patch *patch, int32_t factor,
                      void *output)
{
    const int32_t type = layer->window.type, step = patch->column_step * type;
    int32_t channel, y, x;
    for (channel = 0; channel < layer->window.channels; ++channel) {
        int64_t sum = -(int64_t)layer->zero_point * (patch->rows * patch->columns);
        for (y = 0; y < patch->rows; ++y) {
            const uint8_t *at = (const uint8_t *)input + (patch->first + channel + y * patch->row_step) * type;
            if (type == Q_U8) for (x = patch->columns; x; --x, at += step) sum += *at;
            else for (x = patch->columns; x; --x, at += step) sum += q_read(at, Q_U16, 0);
        }
        q_finish(&layer->requantize, factor, sum, output, channel);
    }
}

void q_average_pool(const q_average_layer *layer, const void *input, void *output)
{
    const q_window *w = &layer->window;
    uint8_t *pixel = output;
    int32_t image, y, x;
    for (image = 0; image < w->images; ++image) {
        for (y = 0; y < w->out_height; ++y) {
            for (x = 0; x < w->out_width; ++x, pixel += w->channels * layer->requantize.type) {
                const q_patch patch = q_make_patch(w, image, q_rows(w, y), q_columns(w, x));
                const int32_t factor = layer->factor_indices ? layer->factor_indices[y * w->out_width + x] : 0;
                if (layer->requantize.quick) pool_bytes(layer, input, &patch, factor, pixel);
                else pool_wide(layer, input, &patch, factor, pixel);
            }
        }
    }
}
