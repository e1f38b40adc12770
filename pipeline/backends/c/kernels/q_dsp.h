/* Products for Arm's DSP extension (Cortex-M4, M7, M33, M55). A word's even and odd bytes each widen to a pair of
 * 16-bit halves. This is assembly because compilers do not fold the rotation into the widening instruction. */
typedef struct { int32_t even, odd; } q_quad, q_weights, q_taps;
typedef int32_t q_bytes;

Q_INLINE q_quad q_load_quad(const uint8_t *input, int large)
{
    const int32_t word = q_load(input);
    q_quad quad;
    __asm__("uxtb16 %0, %1" : "=r"(quad.even) : "r"(word));
    __asm__("uxtb16 %0, %1, ror #8" : "=r"(quad.odd) : "r"(word));
    return (void)large, quad;
}

Q_INLINE q_weights q_load_weights(const int8_t *weights, int large)
{
    const int32_t word = q_load(weights);
    q_weights quad;
    __asm__("sxtb16 %0, %1" : "=r"(quad.even) : "r"(word));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(quad.odd) : "r"(word));
    return (void)large, quad;
}

Q_INLINE q_vec q_dot(q_vec acc, q_quad input, q_weights weights, int large)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(input.even), "r"(weights.even));
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(input.odd), "r"(weights.odd));
    return (void)large, acc;
}

Q_INLINE void q_add_quad(q_vec *acc, q_quad quad, const q_taps *taps)
{
    __asm__("smlabb %0, %1, %2, %0" : "+r"(acc[0]) : "r"(quad.even), "r"(taps->even));
    __asm__("smlabb %0, %1, %2, %0" : "+r"(acc[1]) : "r"(quad.odd), "r"(taps->odd));
    __asm__("smlatt %0, %1, %2, %0" : "+r"(acc[2]) : "r"(quad.even), "r"(taps->even));
    __asm__("smlatt %0, %1, %2, %0" : "+r"(acc[3]) : "r"(quad.odd), "r"(taps->odd));
}

Q_INLINE void q_add_span(q_vec *acc, const uint8_t *input, const q_taps *taps)
{
    q_add_quad(acc, q_load_quad(input, 0), taps);
}

Q_INLINE q_bytes q_load_bytes(const uint8_t *quantized) { return q_load(quantized); }

Q_INLINE q_bytes q_max_bytes(q_bytes a, q_bytes b)
{
    q_bytes larger;
    __asm__("usub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
}

Q_INLINE q_bytes q_max_words(q_bytes a, q_bytes b)
{
    q_bytes larger;
    __asm__("usub16 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
}

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    if (count == 4) q_move(output, &bytes, 4, output);
    else for (; count; --count, bytes >>= 8) *output++ = (uint8_t)bytes;
}
