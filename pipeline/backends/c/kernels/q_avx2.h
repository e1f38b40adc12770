/* The vocabulary of q_vector.h for AVX2, with the 256-bit VNNI instruction where the target has it. */
#include <immintrin.h>

#define Q_LANES 8
#define Q_TILE_VECTORS 2
#define Q_TILE_PIXELS(vectors) ((vectors) == 2 ? 5 : 8)
#define Q_SPAN 16
#define Q_SPAN_PIXELS 4
#define Q_REPEAT_UNIT 1

#if defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))
#define Q_VNNI256 1
#else
#define Q_PAIRS_SATURATE 1 /* Layers with large weights then take a slower path through 16-bit operands. */
#endif

typedef __m256i q_vec;
typedef __m256 q_real;
typedef __m128i q_bytes;
typedef struct { q_vec even, odd; } q_quad, q_weights, q_taps;
typedef struct { q_vec offset, shift; q_bytes low, high; } q_scaler;
typedef struct { q_bytes order; int32_t period; } q_repeat;

Q_INLINE q_vec q_splat(int32_t value) { return _mm256_set1_epi32(value); }
Q_INLINE q_vec q_load(const void *values) { return _mm256_loadu_si256(values); }
Q_INLINE void q_store(int32_t *values, q_vec v) { _mm256_storeu_si256((void *)values, v); }
Q_INLINE q_vec q_widen(const uint8_t *quantized) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)quantized)); }
Q_INLINE q_vec q_add(q_vec a, q_vec b) { return _mm256_add_epi32(a, b); }
Q_INLINE q_vec q_mul(q_vec a, q_vec b) { return _mm256_mullo_epi32(a, b); }
Q_INLINE q_vec q_clamp(q_vec v, q_vec low, q_vec high) { return _mm256_min_epi32(_mm256_max_epi32(v, low), high); }
Q_INLINE q_vec q_shift_left(q_vec v, int32_t bits) { return _mm256_sllv_epi32(v, q_splat(bits)); }

Q_INLINE q_real q_real_splat(float value) { return _mm256_set1_ps(value); }
Q_INLINE q_real q_real_load(const void *values) { return _mm256_loadu_ps(values); }
Q_INLINE q_real q_real_mul(q_real a, q_real b) { return _mm256_mul_ps(a, b); }
Q_INLINE q_real q_real_div(q_real a, q_real b) { return _mm256_div_ps(a, b); }
Q_INLINE q_real q_real_sub(q_real a, q_real b) { return _mm256_sub_ps(a, b); }
Q_INLINE q_real q_real_clamp(q_real v, q_real low, q_real high) { return _mm256_min_ps(_mm256_max_ps(v, low), high); }
Q_INLINE q_real q_to_real(q_vec v) { return _mm256_cvtepi32_ps(v); }
Q_INLINE q_vec q_round(q_real v) { return _mm256_cvtps_epi32(v); }

Q_INLINE void q_store_words(uint8_t *output, q_vec v)
{
    _mm_storeu_si128((void *)output, _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1)));
}

Q_INLINE void q_store_low_bytes(uint8_t *output, q_vec v)
{
    const q_bytes words = _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    _mm_storel_epi64((void *)output, _mm_packus_epi16(words, words));
}

Q_INLINE q_bytes q_load_bytes(const void *quantized) { return _mm_loadu_si128(quantized); }
Q_INLINE q_bytes q_max_bytes(q_bytes a, q_bytes b) { return _mm_max_epu8(a, b); }

Q_OUT_OF_LINE void q_store_few(uint8_t *output, q_bytes bytes, int32_t count)
{
    for (; count; --count, bytes = _mm_srli_si128(bytes, 1)) *output++ = (uint8_t)_mm_cvtsi128_si32(bytes);
}

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    if (count == 16) {
        _mm_storeu_si128((void *)output, bytes);
    } else if (count == 8) {
        _mm_storel_epi64((void *)output, bytes);
    } else {
        q_store_few(output, bytes, count);
    }
}

Q_INLINE q_weights q_load_weights(const int8_t *weights, int large)
{
    const q_vec all = q_load(weights);
    q_weights split;
    split.even = large ? _mm256_srai_epi16(_mm256_slli_epi16(all, 8), 8) : all;
    split.odd = _mm256_srai_epi16(all, 8);
    return split;
}

Q_INLINE q_quad q_load_quad(const uint8_t *input, int large)
{
    int32_t word;
    q_quad split;
    memcpy(&word, input, 4);
    split.even = large ? _mm256_and_si256(q_splat(word), q_splat(0x00FF00FF)) : q_splat(word);
    split.odd = _mm256_srli_epi16(q_splat(word), 8);
    return split;
}

/* Adds in place. Given the intrinsic, GCC copies every accumulator to another register and back on each pass. */
Q_INLINE q_vec q_accumulate(q_vec acc, q_vec terms)
{
#if defined(__GNUC__) && !defined(__clang__)
    __asm__("vpaddd %1, %0, %0" : "+x"(acc) : "x"(terms));
    return acc;
#else
    return q_add(acc, terms);
#endif
}

Q_INLINE q_vec q_dot(q_vec acc, q_quad input, q_weights weights, int large)
{
#ifdef Q_VNNI256
    return (void)large, _mm256_dpbusd_epi32(acc, input.even, weights.even);
#else
    if (large) {
        acc = q_accumulate(acc, _mm256_madd_epi16(input.even, weights.even));
        return q_accumulate(acc, _mm256_madd_epi16(input.odd, weights.odd));
    }
    return q_accumulate(acc, _mm256_madd_epi16(_mm256_maddubs_epi16(input.even, weights.even), _mm256_set1_epi16(1)));
#endif
}

Q_INLINE q_scaler q_make_scaler(const q_requantize *requantize)
{
    const int32_t shift = Q_FLOAT_RESCALING ? 0 : requantize->shift - 32;
    q_scaler scaler;
    scaler.offset = q_splat((requantize->zero_point << shift) + (1 << shift >> 1));
    scaler.shift = q_splat(shift);
    scaler.low = _mm_set1_epi8((char)requantize->low);
    scaler.high = _mm_set1_epi8((char)requantize->high);
    return scaler;
}

Q_INLINE q_vec q_scale(q_vec acc, q_vec factors, const q_scaler *scaler)
{
#if Q_FLOAT_RESCALING
    const q_real scaled = q_real_mul(q_to_real(acc), _mm256_castsi256_ps(factors));
    return q_add(q_round(q_real_clamp(scaled, q_real_splat(-256), q_real_splat(256))), scaler->offset);
#else
    const q_vec even = _mm256_mul_epi32(acc, factors);
    const q_vec odd = _mm256_mul_epi32(_mm256_shuffle_epi32(acc, 0xF5), _mm256_shuffle_epi32(factors, 0xF5));
    const q_vec high = _mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA);
    return _mm256_srav_epi32(q_add(high, scaler->offset), scaler->shift);
#endif
}

/* The result holds a[0..3], b[0..3], a[4..7], b[4..7]. */
Q_INLINE q_bytes q_pack(q_vec a, q_vec b, const q_scaler *scaler)
{
    const q_vec words = _mm256_packs_epi32(a, b);
    const q_bytes bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    return _mm_min_epu8(_mm_max_epu8(bytes, scaler->low), scaler->high);
}

Q_INLINE void q_store_quantized(uint8_t *output, const q_vec *quantized, int vectors, int32_t count, const q_scaler *scaler)
{
    q_store_bytes(output, _mm_shuffle_epi32(q_pack(quantized[0], quantized[vectors - 1], scaler), 0xD8), count);
}

/* In a span, lane i of vector j sums byte 2 * i + j: a pair of products whose other weight is zero. */
Q_INLINE q_repeat q_make_repeat(int32_t period)
{
    uint8_t order[16], channel = 0;
    q_repeat repeat;
    int i;
    for (i = 0; i < 16; ++i) {
        order[i] = channel;
        channel = channel + 1 == period ? 0 : (uint8_t)(channel + 1);
    }
    repeat.order = q_load_bytes(order);
    repeat.period = period;
    return repeat;
}

Q_INLINE void q_load_span(q_vec *vectors, const void *values, q_repeat repeat)
{
    const q_vec pairs = _mm256_cvtepu8_epi16(repeat.order), front = q_load(values);
    const q_vec back = repeat.period > 8 ? q_load((const uint8_t *)values + 32) : front;
    int j;
    Q_UNROLL for (j = 0; j < 2; ++j) {
        const q_vec index = j ? _mm256_srli_epi32(pairs, 16) : pairs;
        vectors[j] = _mm256_blend_epi32(_mm256_permutevar8x32_epi32(front, index),
                                        _mm256_permutevar8x32_epi32(back, index), 0xF0);
    }
}

Q_INLINE q_taps q_load_taps(const int8_t *weights, q_repeat repeat)
{
    const q_vec all = _mm256_cvtepi8_epi16(_mm_shuffle_epi8(q_load_bytes(weights), repeat.order));
    q_taps taps;
    taps.even = _mm256_and_si256(all, q_splat(0xFFFF));
    taps.odd = _mm256_xor_si256(all, taps.even);
    return taps;
}

Q_INLINE void q_add_span(q_vec *acc, const uint8_t *input, const q_taps *taps)
{
    const q_vec words = _mm256_cvtepu8_epi16(q_load_bytes(input));
    acc[0] = q_accumulate(acc[0], _mm256_madd_epi16(words, taps->even));
    acc[1] = q_accumulate(acc[1], _mm256_madd_epi16(words, taps->odd));
}

Q_INLINE void q_store_span(uint8_t *output, const q_vec *quantized, int32_t count, const q_scaler *scaler)
{
    const q_bytes interleave = _mm_setr_epi8(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15);
    q_store_bytes(output, _mm_shuffle_epi8(q_pack(quantized[0], quantized[1], scaler), interleave), count);
}
