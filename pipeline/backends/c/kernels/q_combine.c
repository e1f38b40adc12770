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

static void combine_wide(const q_combine_layer *layer, const void *a, const void *b, void *output)
{
    const q_broadcast *shape = &layer->shape;
    int32_t row, i, at = 0;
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
    else combine_bytes(layer, a, b, output, 0);
}
