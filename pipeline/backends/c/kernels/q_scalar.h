/* The vocabulary of q_vector.h with one lane, in plain C. With Q_DSP the products come from q_dsp.h. */
#define Q_LANES 1
#define Q_TILE_VECTORS 2
#define Q_TILE_PIXELS(vectors) 2
#define Q_SPAN 4
#define Q_SPAN_PIXELS 1

typedef int32_t q_vec;
typedef float q_real;
typedef int q_repeat;
typedef struct { int32_t offset, shift, low, high; } q_scaler;

Q_INLINE q_vec q_splat(int32_t value) { return value; }
Q_INLINE void q_store(int32_t *values, q_vec v) { *values = v; }
Q_INLINE q_vec q_widen(const uint8_t *quantized) { return *quantized; }
Q_INLINE q_vec q_add(q_vec a, q_vec b) { return a + b; }
Q_INLINE q_vec q_mul(q_vec a, q_vec b) { return a * b; }
Q_INLINE q_vec q_clamp(q_vec v, q_vec low, q_vec high) { return Q_MIN(Q_MAX(v, low), high); }
Q_INLINE q_vec q_shift_left(q_vec v, int32_t bits) { return (q_vec)((uint32_t)v << bits); }

/* Only with Q_DSP is this given unaligned words. */
Q_INLINE q_vec q_load(const void *values)
{
    q_vec v;
#ifdef Q_DSP
    q_move(&v, values, 4, values);
#else
    q_move(&v, values, 4, NULL);
#endif
    return v;
}

Q_INLINE q_real q_real_splat(float value) { return value; }
Q_INLINE q_real q_real_load(const void *values) { return q_read_float(values, 0); }
Q_INLINE q_real q_real_mul(q_real a, q_real b) { return a * b; }
Q_INLINE q_real q_real_div(q_real a, q_real b) { return a / b; }
Q_INLINE q_real q_real_sub(q_real a, q_real b) { return a - b; }
Q_INLINE q_real q_real_clamp(q_real v, q_real low, q_real high) { return q_clamp_float(v, low, high); }
Q_INLINE q_real q_to_real(q_vec v) { return (float)v; }
Q_INLINE q_vec q_round(q_real v) { return q_round_float(v); }
Q_INLINE void q_store_words(uint8_t *output, q_vec v) { q_write(output, Q_U16, 0, v); }
Q_INLINE void q_store_low_bytes(uint8_t *output, q_vec v) { *output = (uint8_t)v; }

#ifdef Q_DSP
#include "q_dsp.h"
#else
typedef struct { int32_t at[4]; } q_quad, q_weights, q_taps, q_bytes;

Q_INLINE q_quad q_load_quad(const uint8_t *input, int large)
{
    q_quad quad;
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) quad.at[i] = input[i];
    return (void)large, quad;
}

Q_INLINE q_weights q_load_weights(const int8_t *weights, int large)
{
    q_weights quad;
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) quad.at[i] = weights[i];
    return (void)large, quad;
}

Q_INLINE q_vec q_dot(q_vec acc, q_quad input, q_weights weights, int large)
{
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) acc += input.at[i] * weights.at[i];
    return (void)large, acc;
}

Q_INLINE void q_add_span(q_vec *acc, const uint8_t *input, const q_taps *taps)
{
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) acc[i] += input[i] * taps->at[i];
}

Q_INLINE q_bytes q_load_bytes(const uint8_t *quantized) { return q_load_quad(quantized, 0); }

Q_INLINE q_bytes q_max_bytes(q_bytes a, q_bytes b)
{
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) a.at[i] = Q_MAX(a.at[i], b.at[i]);
    return a;
}

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) if (i < count) output[i] = (uint8_t)bytes.at[i];
}
#endif

Q_INLINE q_scaler q_make_scaler(const q_requantize *requantize)
{
    q_scaler scaler;
    scaler.shift = Q_FLOAT_RESCALING ? 0 : requantize->shift - 32;
    scaler.offset = (requantize->zero_point << scaler.shift) + (1 << scaler.shift >> 1);
    scaler.low = requantize->low;
    scaler.high = requantize->high;
    return scaler;
}

/* Dropping the product's low word first changes nothing, since the rounding bit lies above it. */
Q_INLINE q_vec q_scale(q_vec acc, q_vec factors, const q_scaler *scaler)
{
#if Q_FLOAT_RESCALING
    return q_round(q_real_clamp((float)acc * q_read_float(&factors, 0), -256, 256)) + scaler->offset;
#else
    return q_high_product(acc, factors, scaler->offset) >> scaler->shift;
#endif
}

Q_INLINE void q_store_quantized(uint8_t *output, const q_vec *quantized, int vectors, int32_t count, const q_scaler *scaler)
{
    int j;
    Q_UNROLL for (j = 0; j < vectors; ++j) {
        if (j == 0 || j < count) output[j] = (uint8_t)q_clamp(quantized[j], scaler->low, scaler->high);
    }
}

Q_INLINE q_repeat q_make_repeat(int32_t period) { return period; }
Q_INLINE q_taps q_load_taps(const int8_t *weights, q_repeat repeat) { return (void)repeat, q_load_weights(weights, 0); }

Q_INLINE void q_load_span(q_vec *vectors, const void *values, q_repeat repeat)
{
    int j;
    (void)repeat;
    Q_UNROLL for (j = 0; j < 4; ++j) vectors[j] = q_load((const uint8_t *)values + 4 * j);
}

Q_INLINE void q_store_span(uint8_t *output, const q_vec *quantized, int32_t count, const q_scaler *scaler)
{
    q_store_quantized(output, quantized, 4, count, scaler);
}
