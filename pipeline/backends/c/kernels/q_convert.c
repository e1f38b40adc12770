/* Between the caller's numbers and the network's quantized values. Nothing here reads past the caller's buffer.
 * It divides, as ONNX does: pixels often lie exactly between two integers, where a reciprocal would round otherwise. */
#include "q_vector.h"

#define FAR 1048576.0f /* Beyond every quantized value, and within what q_round takes. */

typedef struct {
    q_real scale, low, high, coarse_low, coarse_high, gain;
    q_vec zero_point;
} limits;

Q_INLINE limits make_limits(const q_convert_layer *layer)
{
    limits l;
    l.scale = q_real_splat(layer->scale);
    l.low = q_real_splat((float)-layer->zero_point);
    l.high = q_real_splat((float)((1 << 8 * layer->type) - 1 - layer->zero_point));
    l.coarse_low = q_real_splat((float)layer->coarse_low);
    l.coarse_high = q_real_splat((float)layer->coarse_high);
    l.gain = q_real_splat(layer->gain);
    l.zero_point = q_splat(layer->zero_point);
    return l;
}

Q_INLINE q_vec to_quantized(q_real steps, const limits *l)
{
    return q_add(q_round(q_real_clamp(steps, l->low, l->high)), l->zero_point);
}

Q_INLINE void split(q_real values, const limits *l, q_vec *coarse, q_vec *fine)
{
    const q_real steps = q_real_clamp(q_real_div(values, l->scale), q_real_splat(-FAR), q_real_splat(FAR));
    const q_vec rounded = q_round(q_real_clamp(steps, l->coarse_low, l->coarse_high));
    *coarse = q_add(rounded, l->zero_point);
    *fine = to_quantized(q_real_mul(q_real_sub(steps, q_to_real(rounded)), l->gain), l);
}

Q_INLINE q_real load_some(const void *input, int32_t first, int32_t count)
{
    float values[Q_LANES] = {0};
    int32_t i;
    for (i = 0; i < Q_LANES && i < count; ++i) values[i] = q_read_float(input, first + i);
    return q_real_load(values);
}

Q_INLINE void store_some(void *output, int32_t type, int32_t first, int32_t step, q_vec quantized, int32_t count)
{
    int32_t lanes[Q_LANES], i;
    q_store(lanes, quantized);
    for (i = 0; i < Q_LANES && i < count; ++i) q_write(output, type, first + i * step, lanes[i]);
}

void q_quantize(const q_convert_layer *layer, const void *input, void *output)
{
    const limits l = make_limits(layer);
    const int32_t count = layer->count, type = layer->type;
    int32_t i;
    for (i = 0; i + Q_LANES <= count; i += Q_LANES) {
        const q_vec quantized = to_quantized(q_real_div(q_real_load((const uint8_t *)input + 4 * i), l.scale), &l);
        if (type == Q_U8) q_store_low_bytes((uint8_t *)output + i, quantized);
        else q_store_words((uint8_t *)output + 2 * i, quantized);
    }
    if (i < count) {
        store_some(output, type, i, 1, to_quantized(q_real_div(load_some(input, i, count - i), l.scale), &l), count - i);
    }
}

void q_split(const q_convert_layer *layer, const void *input, void *output)
{
    const limits l = make_limits(layer);
    const int32_t count = layer->count, type = layer->type;
    q_vec coarse, fine;
    int32_t i;
    for (i = 0; type == Q_U8 && i + Q_LANES <= count; i += Q_LANES) {
        split(q_real_load((const uint8_t *)input + 4 * i), &l, &coarse, &fine);
        q_store_words((uint8_t *)output + 2 * i, q_add(coarse, q_shift_left(fine, 8)));
    }
    for (; i < count; i += Q_LANES) {
        split(load_some(input, i, count - i), &l, &coarse, &fine);
        store_some(output, type, 2 * i, 2, coarse, count - i);
        store_some(output, type, 2 * i + 1, 2, fine, count - i);
    }
}

void q_dequantize(const q_convert_layer *layer, const void *input, void *output)
{
    int32_t i;
    for (i = 0; i < layer->count; ++i) {
        q_write_float(output, i, (float)(q_read(input, layer->type, i) - layer->zero_point) * layer->scale);
    }
}

void q_flip_sign(const q_convert_layer *layer, const void *input, void *output)
{
    const int32_t sign = 1 << (8 * layer->type - 1);
    int32_t i;
    for (i = 0; i < layer->count; ++i) q_write(output, layer->type, i, q_read(input, layer->type, i) ^ sign);
}
