/* The vocabulary of q_vector.h for AArch64, with the dot product instruction where the target has it.
 * Convolutions see signed inputs here: see Q_INPUT_FLIP. */
#include <arm_neon.h>

#define Q_LANES 4
#define Q_TILE_VECTORS 4
#define Q_TILE_PIXELS(vectors) ((vectors) == 4 ? 5 : 6)
#define Q_SPAN 8
#define Q_SPAN_PIXELS 8

typedef int32x4_t q_vec;
typedef float32x4_t q_real;
typedef int8x16_t q_weights;
typedef int8x8_t q_quad; /* Only its first four bytes count. */
typedef uint8x8_t q_bytes;
typedef int16x8_t q_taps;
typedef int q_repeat;
typedef struct { q_vec shift; int16x8_t zero_point; q_bytes low, high; } q_scaler;

Q_INLINE q_vec q_splat(int32_t value) { return vdupq_n_s32(value); }
Q_INLINE q_vec q_load(const void *values) { return vreinterpretq_s32_u8(vld1q_u8(values)); }
Q_INLINE void q_store(int32_t *values, q_vec v) { vst1q_s32(values, v); }
Q_INLINE q_vec q_add(q_vec a, q_vec b) { return vaddq_s32(a, b); }
Q_INLINE q_vec q_mul(q_vec a, q_vec b) { return vmulq_s32(a, b); }
Q_INLINE q_vec q_clamp(q_vec v, q_vec low, q_vec high) { return vminq_s32(vmaxq_s32(v, low), high); }
Q_INLINE q_vec q_shift_left(q_vec v, int32_t bits) { return vshlq_s32(v, q_splat(bits)); }

Q_INLINE q_vec q_widen(const uint8_t *quantized)
{
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(quantized)))));
}

Q_INLINE q_real q_real_splat(float value) { return vdupq_n_f32(value); }
Q_INLINE q_real q_real_load(const void *values) { return vreinterpretq_f32_u8(vld1q_u8(values)); }
Q_INLINE q_real q_real_mul(q_real a, q_real b) { return vmulq_f32(a, b); }
Q_INLINE q_real q_real_div(q_real a, q_real b) { return vdivq_f32(a, b); }
Q_INLINE q_real q_real_sub(q_real a, q_real b) { return vsubq_f32(a, b); }
Q_INLINE q_real q_real_clamp(q_real v, q_real low, q_real high) { return vminnmq_f32(vmaxnmq_f32(v, low), high); }
Q_INLINE q_real q_to_real(q_vec v) { return vcvtq_f32_s32(v); }
Q_INLINE q_vec q_round(q_real v) { return vcvtnq_s32_f32(v); }
Q_INLINE void q_store_words(uint8_t *output, q_vec v) { vst1_u8(output, vreinterpret_u8_s16(vmovn_s32(v))); }

Q_INLINE void q_store_low_bytes(uint8_t *output, q_vec v)
{
    const int32_t word = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vmovn_high_s32(vmovn_s32(v), v))), 0);
    memcpy(output, &word, 4);
}

Q_INLINE q_bytes q_load_bytes(const uint8_t *quantized) { return vld1_u8(quantized); }
Q_INLINE q_bytes q_max_bytes(q_bytes a, q_bytes b) { return vmax_u8(a, b); }

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    uint64_t rest = vget_lane_u64(vreinterpret_u64_u8(bytes), 0);
    if (count >= 8) vst1_u8(output, bytes);
    else if (count == 4) memcpy(output, &rest, 4);
    else for (; count > 0; --count, rest >>= 8) *output++ = (uint8_t)rest;
}

Q_INLINE q_weights q_load_weights(const int8_t *weights, int large) { return (void)large, vld1q_s8(weights); }

Q_INLINE q_quad q_load_quad(const uint8_t *input, int large) { return (void)large, vreinterpret_s8_u8(vld1_u8(input)); }

Q_INLINE q_vec q_dot(q_vec acc, q_quad input, q_weights weights, int large)
{
#ifdef __ARM_FEATURE_DOTPROD
    return (void)large, vdotq_lane_s32(acc, weights, input, 0);
#else
    const int8x16_t repeated = vreinterpretq_s8_s32(vdupq_lane_s32(vreinterpret_s32_s8(input), 0));
    const int16x8_t front = vmull_s8(vget_low_s8(weights), vget_low_s8(repeated));
    return (void)large, q_add(acc, vpaddq_s32(vpaddlq_s16(front), vpaddlq_s16(vmull_high_s8(weights, repeated))));
#endif
}

Q_INLINE q_scaler q_make_scaler(const q_requantize *requantize)
{
    q_scaler scaler;
    scaler.shift = q_splat(31 - requantize->shift); /* The doubling multiply drops 31 bits. */
    scaler.zero_point = vdupq_n_s16((int16_t)requantize->zero_point);
    scaler.low = vdup_n_u8((uint8_t)requantize->low);
    scaler.high = vdup_n_u8((uint8_t)requantize->high);
    return scaler;
}

/* The zero point is added after narrowing, in q_store_quantized, to eight values at once. */
Q_INLINE q_vec q_scale(q_vec acc, q_vec factors, const q_scaler *scaler)
{
#if Q_FLOAT_RESCALING
    return (void)scaler, q_round(q_real_mul(q_to_real(acc), vreinterpretq_f32_s32(factors)));
#else
    return vrshlq_s32(vqdmulhq_s32(acc, factors), scaler->shift);
#endif
}

Q_INLINE void q_store_quantized(uint8_t *output, const q_vec *quantized, int vectors, int32_t count, const q_scaler *scaler)
{
    int j;
    Q_UNROLL for (j = 0; j < vectors; j += 2) {
        const int16x8_t words = vqmovn_high_s32(vqmovn_s32(quantized[j]), quantized[Q_MIN(j + 1, vectors - 1)]);
        const q_bytes bytes = vqmovun_s16(vqaddq_s16(words, scaler->zero_point));
        q_store_bytes(output + 4 * j, vmin_u8(vmax_u8(bytes, scaler->low), scaler->high), count - 4 * j);
    }
}

Q_INLINE q_repeat q_make_repeat(int32_t period) { return period; }

Q_INLINE void q_load_span(q_vec *vectors, const void *values, q_repeat repeat)
{
    (void)repeat;
    vectors[0] = q_load(values);
    vectors[1] = q_load((const uint8_t *)values + 16);
}

Q_INLINE q_taps q_load_taps(const int8_t *weights, q_repeat repeat) { return (void)repeat, vmovl_s8(vld1_s8(weights)); }

Q_INLINE void q_add_span(q_vec *acc, const uint8_t *input, const q_taps *taps)
{
    const int16x8_t words = vmovl_s8(vreinterpret_s8_u8(vld1_u8(input)));
    acc[0] = vmlal_s16(acc[0], vget_low_s16(words), vget_low_s16(*taps));
    acc[1] = vmlal_high_s16(acc[1], words, *taps);
}

Q_INLINE void q_store_span(uint8_t *output, const q_vec *quantized, int32_t count, const q_scaler *scaler)
{
    q_store_quantized(output, quantized, 2, count, scaler);
}
