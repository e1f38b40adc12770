/* Matrix products of two integer tensors, as in attention. */
#include "q_operators.h"

#if defined(Q_DOT_HELIUM)
#include <arm_mve.h>
#elif defined(Q_DOT_DSP)
#include <arm_acle.h>
#endif

#define MOST_NARROW 32768 /* Products of two bytes that fit 32 bits. */

Q_INLINE int32_t dot_bytes(const uint8_t *a, const uint8_t *b, int32_t count, int32_t a_zero, int32_t b_zero)
{
    int32_t sum = 0, i = 0;
#if defined(Q_DOT_HELIUM)
    for (; i + 8 <= count; i += 8) {
        sum = vmladavaq_s16(sum, vsubq_n_s16(vreinterpretq_s16_u16(vldrbq_u16(a + i)), (int16_t)a_zero),
                            vsubq_n_s16(vreinterpretq_s16_u16(vldrbq_u16(b + i)), (int16_t)b_zero));
    }
#elif defined(Q_DOT_DSP)
    const uint32_t a_offsets = (uint16_t)-a_zero * 0x10001u, b_offsets = (uint16_t)-b_zero * 0x10001u;
    for (; i + 4 <= count; i += 4) {
        uint32_t x, y;
        memcpy(&x, a + i, 4);
        memcpy(&y, b + i, 4);
        sum = __smlad((int32_t)__uxtab16(a_offsets, x), (int32_t)__uxtab16(b_offsets, y), sum);
        sum = __smlad((int32_t)__uxtab16(a_offsets, x >> 8), (int32_t)__uxtab16(b_offsets, y >> 8), sum);
    }
#elif Q_SLACK > 4 /* A loop that compilers vectorize. */
    for (; i + 16 <= count; i += 16) {
        int j;
        for (j = 0; j < 16; ++j) sum += (int16_t)(a[i + j] - a_zero) * (int16_t)(b[i + j] - b_zero);
    }
#endif
    for (; i < count; ++i) sum += (a[i] - a_zero) * (b[i] - b_zero);
    return sum;
}

static int64_t dot(const q_product_layer *layer, const uint8_t *a, const uint8_t *b)
{
    int64_t sum = 0;
    int32_t i;
    if (layer->a_type == Q_U8 && layer->b_type == Q_U8 && layer->depth <= MOST_NARROW) {
        return dot_bytes(a, b, layer->depth, layer->a_zero, layer->b_zero);
    }
    for (i = 0; i < layer->depth; ++i) {
        sum += (int64_t)(q_read(a, layer->a_type, i) - layer->a_zero) * (q_read(b, layer->b_type, i) - layer->b_zero);
    }
    return sum;
}

void q_product(const q_product_layer *layer, const void *a, const void *b, void *output)
{
    const int32_t a_bytes = layer->depth * layer->a_type, b_bytes = layer->depth * layer->b_type;
    const uint8_t *left = a, *right = b;
    int32_t matrix, row, column, at = 0;
    for (matrix = 0; matrix < layer->matrices; ++matrix, right += layer->columns * b_bytes) {
        for (row = 0; row < layer->rows; ++row, left += a_bytes) {
            for (column = 0; column < layer->columns; ++column) {
                q_finish(&layer->requantize, 0, dot(layer, left, right + column * b_bytes), output, at++);
            }
        }
    }
}
