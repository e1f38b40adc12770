/* Straight lines and hard-swish, channel by channel, without a table for each. The output may be the input. */
#include "q_vector.h"

static void gate_bytes(const q_gate_layer *layer, const uint8_t *input, uint8_t *output)
{
    const q_scaler scaler = q_make_scaler(&layer->requantize);
    const q_vec centre = q_splat(-layer->zero_point), offset = q_splat(layer->offset), limit = q_splat(layer->limit);
    const int32_t channels = layer->channels, total = layer->pixels * channels;
    const int32_t left_shift = layer->requantize.left_shift;
    const int32_t shared = channels == 1, step = shared ? Q_LANES : channels;
    int32_t channel, at;
    for (channel = 0; channel < channels; channel += Q_LANES) {
        const uint8_t *own_factors = (const uint8_t *)layer->requantize.factors + 4 * channel;
        const q_vec factors = shared ? q_load_factor(&layer->requantize, 0) : q_load(own_factors);
        const q_vec slopes = shared ? q_splat(*layer->slopes) : q_load(layer->slopes + channel);
        const q_vec bias = shared ? q_splat(*layer->bias) : q_load(layer->bias + channel);
        const int32_t count = shared ? Q_LANES : Q_MIN(Q_LANES, channels - channel);
        for (at = channel; at < total; at += step) {
            const q_vec x = q_add(q_widen(input + at), centre);
            const q_vec acc = q_add(bias, q_mul(x, q_clamp(q_add(q_mul(x, slopes), offset), q_splat(0), limit)));
            const q_vec quantized = q_scale(q_shift_left(acc, left_shift), factors, &scaler);
            q_store_vector(output + at, quantized, Q_MIN(count, total - at), &scaler);
        }
    }
}

static void gate_wide(const q_gate_layer *layer, const void *input, void *output)
{
    int32_t pixel, channel, at = 0;
    for (pixel = 0; pixel < layer->pixels; ++pixel) {
        for (channel = 0; channel < layer->channels; ++channel, ++at) {
            const int64_t x = q_read(input, layer->type, at) - layer->zero_point;
            const int64_t gate = x * layer->slopes[channel] + layer->offset;
            const int64_t sum = layer->bias[channel] + x * Q_MIN(Q_MAX(gate, 0), layer->limit);
            q_finish(&layer->requantize, channel, sum, output, at);
        }
    }
}

void q_gate(const q_gate_layer *layer, const void *input, void *output)
{
    if (layer->requantize.quick) gate_bytes(layer, input, output);
    else gate_wide(layer, input, output);
}
