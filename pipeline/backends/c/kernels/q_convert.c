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

/* Whether nothing that matters can overflow or underflow on the way to a quotient by this scale. */
Q_INLINE int is_ordinary(float scale) { return scale > 1e-21f && scale < 1e21f; }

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

#if defined(Q_HELIUM) && __ARM_FEATURE_MVE & 2
/* Helium cannot divide. A product with the reciprocal, corrected by its remainder in two fused steps, is the correctly
 * rounded quotient (Brisebarre, Muller and Raina, 2004). Clamping first keeps it finite; rounding makes up the rest. */
#define QUANTIZE(store)                                                                                              \
    __asm__ volatile("dls lr, %[turns]\n 1: vldrb.8 q0, [%[input]], #16\n vmaxnm.f32 q0, q0, %q[low]\n"              \
                     "vminnm.f32 q0, q0, %q[high]\n vmul.f32 q1, q0, %[inverse]\n vfma.f32 q0, q1, %[minus]\n"       \
                     "vfma.f32 q1, q0, %[inverse]\n vcvtn.s32.f32 q1, q1\n vadd.i32 q1, q1, %[zero]\n" store         \
                     "\n le lr, 1b"                                                                                  \
                     : [input] "+&r"(input), [output] "+&l"(output)                                                  \
                     : [turns] "r"(count >> 2), [low] "w"(low), [high] "w"(high), [inverse] "r"(1 / layer->scale),   \
                       [minus] "r"(-layer->scale), [zero] "r"(layer->zero_point)                                     \
                     : "lr", "q0", "q1", "memory")

static int32_t quantize_most(const q_convert_layer *layer, const limits *l, const void *input, void *output)
{
    const q_real low = q_real_mul(l->low, l->scale), high = q_real_mul(l->high, l->scale);
    const int32_t count = layer->count & ~3;
    if (!count || !is_ordinary(layer->scale) || (uintptr_t)output & (uintptr_t)(layer->type - 1)) return 0;
    if (layer->type == Q_U8) QUANTIZE("vstrb.32 q1, [%[output]], #4");
    else QUANTIZE("vstrh.32 q1, [%[output]], #8");
    return count;
}
#elif defined(Q_DSP) && defined(__ARM_FP)
/* Rounds as q_round_float does. Adding to the bits then puts every NaN below zero, where QSUB keeps it. */
Q_INLINE void quantize_fours(const q_convert_layer *layer, const uint8_t *input, uint8_t *output, int32_t type)
{
    const uint8_t *const end = input + 4 * (layer->count & ~3);
    const int32_t zero = 0x4B400000 + 0x7FFFFF - layer->zero_point;
    const float scale = layer->scale;
    int i;
    for (; input != end; input += 16, output += 4 * type) {
        Q_UNROLL for (i = 0; i < 4; ++i) {
            const float shifted = q_read_float(input, i) / scale + 12582912.0f;
            int32_t bits = q_wrapped_sum(q_load(&shifted), 0x7FFFFF);
            __asm__("qsub %0, %0, %1" : "+r"(bits) : "r"(zero));
            q_write(output, type, i, q_saturate(bits, type));
        }
    }
}

static int32_t quantize_most(const q_convert_layer *layer, const limits *l, const void *input, void *output)
{
    if (layer->type == Q_U8) quantize_fours(layer, input, output, Q_U8);
    else quantize_fours(layer, input, output, Q_U16);
    return (void)l, layer->count & ~3;
}
#elif defined(Q_NO_FPU)
/* Divides in integers, to 12 bits past the point. Only a quotient too near a tie for that takes the float division. */
static int32_t quantize_most(const q_convert_layer *layer, const limits *l, const void *input, void *output)
{
    const float inverse = 1 / layer->scale;
    const int32_t count = layer->count, type = layer->type, zero_point = layer->zero_point;
    const int32_t inverse_bits = q_load(&inverse), factor = ((inverse_bits & 0x7FFFFF) | 0x800000) << 7;
    const int32_t unit_exponent = 2 * 127 + 16 - (inverse_bits >> 23);
    int32_t i, bits, value;
    if (!is_ordinary(layer->scale)) return 0;
    for (i = 0; i < count; ++i) {
        int32_t shift, steps, doubt;
        q_move(&bits, (const uint8_t *)input + 4 * i, 4, input);
        shift = unit_exponent - (bits >> 23 & 255);
        steps = q_high_product(((bits & 0x7FFFFF) | 0x800000) << 7, factor, 0) >> (shift < 0 ? 0 : Q_MIN(shift, 31));
        doubt = (steps >> 22) + 2;
        if (shift < 0 || ((steps + 2048 + doubt) & 4095) <= 2 * doubt) {
            value = to_quantized(q_read_float(input, i) / layer->scale, l);
        } else {
            steps = (steps + 2048) >> 12;
            value = zero_point + (bits < 0 ? -steps : steps);
        }
        if (type == Q_U8) q_write(output, Q_U8, i, q_saturate(value, Q_U8));
        else q_write(output, Q_U16, i, q_saturate(value, Q_U16));
    }
    return count;
}
#else
#define quantize_most(layer, l, input, output) 0
#endif

void q_quantize(const q_convert_layer *layer, const void *input, void *output)
{
    const limits l = make_limits(layer);
    const int32_t count = layer->count, type = layer->type;
    int32_t i;
    for (i = quantize_most(layer, &l, input, output); i + Q_LANES <= count; i += Q_LANES) {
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
    const q_convert_layer own = *layer;
    int32_t i;
    for (i = 0; i < own.count; ++i) {
        q_write_float(output, i, (float)(q_read(input, own.type, i) - own.zero_point) * own.scale);
    }
}

void q_flip_sign(const q_convert_layer *layer, const void *input, void *output)
{
    const int32_t sign = 1 << (8 * layer->type - 1);
    int32_t i;
    for (i = 0; i < layer->count; ++i) q_write(output, layer->type, i, q_read(input, layer->type, i) ^ sign);
}
