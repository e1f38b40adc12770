/* Sums, differences and products of two integer tensors. The output may be either input. */
#include "q_vector.h"

#define VECTORS (Q_LANES > 1 ? Q_TILE_VECTORS : 1) /* Narrowed and stored together. */

typedef struct {
    q_vec a_offset, b_offset, a_weight, b_weight, bias, factor;
    q_scaler scaler;
    int32_t left_shift, b_step;
} terms;

Q_INLINE void combine_some(const terms *t, const uint8_t *a, const uint8_t *b, uint8_t *output, int vectors,
                           int32_t count, int product)
{
    q_vec quantized[VECTORS];
    int j;
    Q_UNROLL for (j = 0; j < vectors; ++j) {
        const q_vec x = q_widen(a + j * Q_LANES), y = t->b_step ? q_widen(b + j * Q_LANES) : q_splat(*b);
        const q_vec acc = product ? q_mul(q_add(x, t->a_offset), q_add(y, t->b_offset))
                                   : q_add(q_add(q_mul(x, t->a_weight), q_mul(y, t->b_weight)), t->bias);
        quantized[j] = q_scale(Q_LEFT_SHIFTS ? q_shift_left(acc, t->left_shift) : acc, t->factor, &t->scaler);
    }
    q_store_quantized(output, quantized, vectors, count, &t->scaler);
}

Q_INLINE void combine_bytes(const q_combine_layer *layer, const uint8_t *a, const uint8_t *b, uint8_t *output,
                            int product)
{
    const q_broadcast shape = layer->shape;
    int32_t row, i;
    terms t;
    t.a_offset = q_splat(-layer->a_zero);
    t.b_offset = q_splat(-layer->b_zero);
    t.a_weight = q_splat(layer->a_weight);
    t.b_weight = q_splat(layer->b_weight);
    t.bias = q_splat(-layer->a_zero * layer->a_weight - layer->b_zero * layer->b_weight);
    t.factor = q_load_factor(&layer->requantize, 0);
    t.scaler = q_make_scaler(&layer->requantize);
    t.left_shift = layer->requantize.left_shift;
    t.b_step = shape.b_column_step;
    for (row = 0; row < shape.rows; ++row, a += shape.columns, output += shape.columns) {
        const uint8_t *other = b + row * shape.b_row_step;
        for (i = 0; i + VECTORS * Q_LANES <= shape.columns; i += VECTORS * Q_LANES) {
            combine_some(&t, a + i, other + i * t.b_step, output + i, VECTORS, VECTORS * Q_LANES, product);
        }
        for (; Q_LANES > 1 && i < shape.columns; i += Q_LANES) {
            combine_some(&t, a + i, other + i * t.b_step, output + i, 1, Q_MIN(Q_LANES, shape.columns - i), product);
        }
    }
}

#if Q_LANES == 1 && !Q_FLOAT_RESCALING
/* The residual connection: a sum of two whole tensors, which saturates at the ends of a byte. */
static int add_plainly(const q_combine_layer *layer, const uint8_t *a, const uint8_t *b, uint8_t *output)
{
    const q_scaler scaler = q_make_scaler(&layer->requantize);
    const int32_t a_weight = layer->a_weight, b_weight = layer->b_weight, factor = q_load_factor(&layer->requantize, 0);
    const int32_t bias = -layer->a_zero * a_weight - layer->b_zero * b_weight;
    const uint8_t *const end = a + layer->shape.columns;
    int i;
    if (layer->shape.rows != 1 || !layer->shape.b_column_step || layer->shape.columns & 3) return 0;
    if (scaler.low || scaler.high != 255 || layer->requantize.left_shift) return 0;
    for (; a != end; a += 4, b += 4, output += 4) {
        Q_UNROLL for (i = 0; i < 4; ++i) {
            int32_t sum = q_wrapped_sum(bias, a[i] * a_weight);
            Q_KEEP_ORDER(sum);
            output[i] = (uint8_t)q_saturate(q_scale(q_wrapped_sum(sum, b[i] * b_weight), factor, &scaler), Q_U8);
        }
    }
    return 1;
}
#elif defined(Q_HELIUM) && !Q_FLOAT_RESCALING
Q_ASSEMBLY void add_vectors(Q_UNUSED const uint8_t *a, Q_UNUSED const uint8_t *b, Q_UNUSED uint8_t *output,
                            Q_UNUSED const int32_t *constants)
{
    __asm__("push {r4-r11, lr}\n vpush {d8-d11}\n ldm r3, {r4-r12}\n vdup.32 q2, r4\n vdup.32 q3, r5\n vdup.32 q4, r6\n"
            "vdup.32 q5, r7\n dlstp.32 lr, r12\n"
            "1: vldrb.u32 q0, [r0], #4\n vmlas.u32 q0, q2, r8\n vldrb.u32 q1, [r1], #4\n vmla.u32 q0, q1, r9\n"
            "vmulh.s32 q0, q0, q3\n vrshl.s32 q0, r10\n vadd.i32 q0, q0, r11\n vmax.s32 q0, q0, q4\n"
            "vmin.s32 q0, q0, q5\n vstrb.32 q0, [r2], #4\n letp lr, 1b\n vpop {d8-d11}\n pop {r4-r11, pc}");
}

/* The residual connection: a sum of two whole tensors. */
static int add_plainly(const q_combine_layer *layer, const uint8_t *a, const uint8_t *b, uint8_t *output)
{
    const q_requantize *r = &layer->requantize;
    const int32_t bias = -layer->a_zero * layer->a_weight - layer->b_zero * layer->b_weight;
    const int32_t r4_to_r12[] = {layer->a_weight, *(const int32_t *)r->factors, r->low, r->high, bias, layer->b_weight,
                                 32 - r->shift, r->zero_point, layer->shape.columns};
    if (layer->shape.rows != 1 || !layer->shape.b_column_step || r->left_shift) return 0;
    add_vectors(a, b, output, r4_to_r12);
    return 1;
}
#else
#define add_plainly(layer, a, b, output) 0
#endif

/* From 16 bits to 16 bits in fixed point. The rounding bit lies in the product's high word. */
static void combine_words(const q_combine_layer *layer, const uint8_t *a, const uint8_t *b, uint8_t *output)
{
    const q_combine_layer own = *layer;
    const int32_t factor = *(const int32_t *)own.requantize.factors, shift = own.requantize.shift - 32;
    const int32_t half = 1 << shift >> 1;
    int32_t row;
    for (row = 0; row < own.shape.rows; ++row) {
        const uint8_t *other = b + 2 * row * own.shape.b_row_step, *const end = a + 2 * own.shape.columns;
        for (; a != end; a += 2, other += 2 * own.shape.b_column_step, output += 2) {
            const int32_t x = q_read(a, Q_U16, 0) - own.a_zero, y = q_read(other, Q_U16, 0) - own.b_zero;
            const int64_t sum = own.product ? (int64_t)x * y : (int64_t)x * own.a_weight + (int64_t)y * own.b_weight;
            const int32_t value = (((int32_t)(sum * factor >> 32) + half) >> shift) + own.requantize.zero_point;
            q_write(output, Q_U16, 0, Q_MIN(Q_MAX(value, own.requantize.low), own.requantize.high));
        }
    }
}

static void combine_wide(const q_combine_layer *layer, const void *a, const void *b, void *output)
{
    const q_broadcast *shape = &layer->shape;
    const int words = layer->a_type == Q_U16 && layer->b_type == Q_U16 && layer->requantize.type == Q_U16;
    int32_t row, i, at = 0;
    if (words && !Q_FLOAT_RESCALING && layer->requantize.shift > 32) {
        combine_words(layer, a, b, output);
        return;
    }
    for (row = 0; row < shape->rows; ++row) {
        for (i = 0; i < shape->columns; ++i, ++at) {
            const int32_t beside = row * shape->b_row_step + i * shape->b_column_step;
            const int64_t x = q_read(a, layer->a_type, at) - layer->a_zero;
            const int64_t y = q_read(b, layer->b_type, beside) - layer->b_zero;
            const int64_t sum = layer->product ? x * y : x * layer->a_weight + y * layer->b_weight;
            q_finish(&layer->requantize, 0, sum, output, at);
        }
    }
}

void q_combine(const q_combine_layer *layer, const void *a, const void *b, void *output)
{
    if (!layer->requantize.quick) combine_wide(layer, a, b, output);
    else if (layer->product) combine_bytes(layer, a, b, output, 1);
    else if (!add_plainly(layer, a, b, output)) combine_bytes(layer, a, b, output, 0);
}
