/* The vocabulary of q_vector.h for AVX-512 with VNNI. */
#include <immintrin.h>

#define Q_LANES 16
#define Q_TILE_VECTORS 4
#define Q_TILE_PIXELS(vectors) ((vectors) == 4 ? 6 : 8)
#define Q_SPAN 64
#define Q_SPAN_PIXELS 4
#define Q_REPEAT_UNIT 4

typedef __m512i q_vec, q_quad, q_weights, q_bytes, q_repeat;
typedef __m512 q_real;
typedef struct { q_vec offset, shift, low, high; } q_scaler;
typedef struct { q_vec masked[4]; } q_taps;

Q_INLINE q_vec q_splat(int32_t value) { return _mm512_set1_epi32(value); }
Q_INLINE q_vec q_load(const void *values) { return _mm512_loadu_si512(values); }
Q_INLINE void q_store(int32_t *values, q_vec v) { _mm512_storeu_si512(values, v); }
Q_INLINE q_vec q_widen(const uint8_t *quantized) { return _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)quantized)); }
Q_INLINE q_vec q_add(q_vec a, q_vec b) { return _mm512_add_epi32(a, b); }
Q_INLINE q_vec q_mul(q_vec a, q_vec b) { return _mm512_mullo_epi32(a, b); }
Q_INLINE q_vec q_clamp(q_vec v, q_vec low, q_vec high) { return _mm512_min_epi32(_mm512_max_epi32(v, low), high); }
Q_INLINE q_vec q_shift_left(q_vec v, int32_t bits) { return _mm512_sllv_epi32(v, q_splat(bits)); }

Q_INLINE q_real q_real_splat(float value) { return _mm512_set1_ps(value); }
Q_INLINE q_real q_real_load(const void *values) { return _mm512_loadu_ps(values); }
Q_INLINE q_real q_real_mul(q_real a, q_real b) { return _mm512_mul_ps(a, b); }
Q_INLINE q_real q_real_div(q_real a, q_real b) { return _mm512_div_ps(a, b); }
Q_INLINE q_real q_real_sub(q_real a, q_real b) { return _mm512_sub_ps(a, b); }
Q_INLINE q_real q_real_clamp(q_real v, q_real low, q_real high) { return _mm512_min_ps(_mm512_max_ps(v, low), high); }
Q_INLINE q_real q_to_real(q_vec v) { return _mm512_cvtepi32_ps(v); }
Q_INLINE q_vec q_round(q_real v) { return _mm512_cvtps_epi32(v); }
Q_INLINE void q_store_words(uint8_t *output, q_vec v) { _mm256_storeu_si256((void *)output, _mm512_cvtepi32_epi16(v)); }
Q_INLINE void q_store_low_bytes(uint8_t *output, q_vec v) { _mm_storeu_si128((void *)output, _mm512_cvtepi32_epi8(v)); }

Q_INLINE q_bytes q_load_bytes(const uint8_t *quantized) { return _mm512_loadu_si512(quantized); }
Q_INLINE q_bytes q_max_bytes(q_bytes a, q_bytes b) { return _mm512_max_epu8(a, b); }

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    _mm512_mask_storeu_epi8(output, ~(uint64_t)0 >> (64 - count), bytes);
}

Q_INLINE q_weights q_load_weights(const int8_t *weights, int large) { return (void)large, q_load(weights); }

Q_INLINE q_quad q_load_quad(const uint8_t *input, int large)
{
    int32_t word;
    memcpy(&word, input, 4);
    return (void)large, q_splat(word);
}

Q_INLINE q_vec q_dot(q_vec acc, q_quad input, q_weights weights, int large)
{
    (void)large;
#if defined(__GNUC__) && !defined(__clang__)
    /* Given the intrinsic, GCC copies every accumulator to another register and back on each pass. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(acc) : "v"(input), "v"(weights));
    return acc;
#else
    return _mm512_dpbusd_epi32(acc, input, weights);
#endif
}

Q_INLINE q_scaler q_make_scaler(const q_requantize *requantize)
{
    const int32_t shift = Q_FLOAT_RESCALING ? 0 : requantize->shift - 32;
    q_scaler scaler;
    scaler.offset = q_splat((requantize->zero_point << shift) + (1 << shift >> 1));
    scaler.shift = q_splat(shift);
    scaler.low = _mm512_set1_epi8((char)requantize->low);
    scaler.high = _mm512_set1_epi8((char)requantize->high);
    return scaler;
}

Q_INLINE q_vec q_scale(q_vec acc, q_vec factors, const q_scaler *scaler)
{
#if Q_FLOAT_RESCALING
    const q_real scaled = q_real_mul(q_to_real(acc), _mm512_castsi512_ps(factors));
    return q_add(q_round(q_real_clamp(scaled, q_real_splat(-256), q_real_splat(256))), scaler->offset);
#else
    const q_vec even = _mm512_mul_epi32(acc, factors);
    const q_vec odd = _mm512_mul_epi32(_mm512_shuffle_epi32(acc, _MM_PERM_DDBB), _mm512_srli_epi64(factors, 32));
    const q_vec high = _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
    return _mm512_srav_epi32(q_add(high, scaler->offset), scaler->shift);
#endif
}

/* Each 128-bit lane of the result holds four values of each vector. */
Q_INLINE q_bytes q_pack(const q_vec *quantized, int vectors, const q_scaler *scaler)
{
    const q_vec front = _mm512_packs_epi32(quantized[0], quantized[vectors > 1]);
    const q_vec back = vectors > 2 ? _mm512_packs_epi32(quantized[2], quantized[vectors - 1]) : front;
    return _mm512_min_epu8(_mm512_max_epu8(_mm512_packus_epi16(front, back), scaler->low), scaler->high);
}

Q_INLINE void q_store_quantized(uint8_t *output, const q_vec *quantized, int vectors, int32_t count, const q_scaler *scaler)
{
    const q_vec order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const q_bytes bytes = _mm512_permutexvar_epi32(order, q_pack(quantized, vectors, scaler));
    if (vectors == 1 && count == 16) _mm_storeu_si128((void *)output, _mm512_castsi512_si128(bytes));
    else if (vectors == 2 && count == 32) _mm256_storeu_si256((void *)output, _mm512_castsi512_si256(bytes));
    else q_store_bytes(output, bytes, count);
}

/* In a span, lane i of vector j sums byte 4 * i + j: a dot product whose other three weights are zero. */
Q_INLINE q_repeat q_make_repeat(int32_t period)
{
    int32_t words[16], i, word = 0;
    for (i = 0; i < 16; ++i) {
        words[i] = word;
        word = 4 * (word + 1) == period ? 0 : word + 1;
    }
    return q_load(words);
}

Q_INLINE void q_load_span(q_vec *vectors, const void *values, q_repeat repeat)
{
    const uint8_t *bytes = values;
    const __mmask16 late = _mm512_cmpge_epi32_mask(repeat, q_splat(8));
    int j;
    Q_UNROLL for (j = 0; j < 4; ++j) {
        const q_vec index = q_add(_mm512_slli_epi32(repeat, 2), q_splat(j));
        const q_vec front = _mm512_permutex2var_epi32(q_load(bytes), index, q_load(bytes + 64));
        const q_vec back = _mm512_permutex2var_epi32(q_load(bytes + 128), index, q_load(bytes + 192));
        vectors[j] = _mm512_mask_blend_epi32(late, front, back);
    }
}

Q_INLINE q_taps q_load_taps(const int8_t *weights, q_repeat repeat)
{
    const q_vec all = _mm512_permutexvar_epi32(repeat, q_load(weights));
    q_taps taps;
    int j;
    Q_UNROLL for (j = 0; j < 4; ++j) taps.masked[j] = _mm512_and_si512(all, q_splat((int32_t)(0xFFu << 8 * j)));
    return taps;
}

Q_INLINE void q_add_span(q_vec *acc, const uint8_t *input, const q_taps *taps)
{
    const q_bytes bytes = q_load_bytes(input);
    int j;
    Q_UNROLL for (j = 0; j < 4; ++j) acc[j] = q_dot(acc[j], bytes, taps->masked[j], 0);
}

Q_INLINE void q_store_span(uint8_t *output, const q_vec *quantized, int32_t count, const q_scaler *scaler)
{
    const q_vec transpose = _mm512_set4_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    q_store_bytes(output, _mm512_shuffle_epi8(q_pack(quantized, 4, scaler), transpose), count);
}
