/* Average pooling and means. The divisor is part of the rescaling factor. */
#include "q_vector.h"
#include "q_window.h"

static void pool_bytes(const q_average_layer *layer, const uint8_t *input, const q_patch *patch, int32_t factor,
                       uint8_t *output)
{
    const q_scaler scaler = q_make_scaler(&layer->requantize);
    const q_vec factors = q_load_factor(&layer->requantize, factor);
    const int32_t channels = layer->window.channels;
    int32_t channel, y, x;
    for (channel = 0; channel < channels; channel += Q_LANES) {
        const uint8_t *corner = input + patch->first + channel;
        q_vec acc = q_splat(-layer->zero_point * patch->rows * patch->columns);
        for (y = 0; y < patch->rows; ++y) {
            for (x = 0; x < patch->columns; ++x) {
                acc = q_add(acc, q_widen(corner + y * patch->row_step + x * patch->column_step));
            }
        }
        acc = q_scale(q_shift_left(acc, layer->requantize.left_shift), factors, &scaler);
        q_store_vector(output + channel, acc, Q_MIN(Q_LANES, channels - channel), &scaler);
    }
}

static void pool_wide(const q_average_layer *layer, const void *input, const q_patch *patch, int32_t factor,
                      void *output)
{
    int32_t channel, y, x;
    for (channel = 0; channel < layer->window.channels; ++channel) {
        int64_t sum = 0;
        for (y = 0; y < patch->rows; ++y) {
            for (x = 0; x < patch->columns; ++x) {
                const int32_t at = patch->first + channel + y * patch->row_step + x * patch->column_step;
                sum += q_read(input, layer->window.type, at) - layer->zero_point;
            }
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
