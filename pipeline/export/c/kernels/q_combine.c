/* Sums, differences and products of two integer tensors. The output may be either input. */
#include "q_vector.h"

Q_INLINE void combine_bytes(const q_combine_layer *layer, const uint8_t *a, const uint8_t *b, uint8_t *output,
                            int product)
{
    const q_broadcast shape = layer->shape;
    const q_scaler scaler = q_make_scaler(&layer->rescale);
    const q_vec factor = q_load_factor(&layer->rescale, 0);
    const q_vec a_offset = q_splat(-layer->a_zero), a_weight = q_splat(layer->a_weight);
    const q_vec b_offset = q_splat(-layer->b_zero), b_weight = q_splat(layer->b_weight);
    const int32_t lift = layer->rescale.lift;
    int32_t row, i;
    for (row = 0; row < shape.rows; ++row, a += shape.columns, output += shape.columns) {
        const uint8_t *other = b + row * shape.b_row_step;
        for (i = 0; i < shape.columns; i += Q_LANES) {
            const q_vec x = q_add(q_widen(a + i), a_offset);
            const q_vec y = q_add(shape.b_column_step ? q_widen(other + i) : q_splat(*other), b_offset);
            const q_vec sums = product ? q_mul(x, y) : q_add(q_mul(x, a_weight), q_mul(y, b_weight));
            const q_vec codes = q_scale(q_shift_left(sums, lift), factor, &scaler);
            q_store_vector(output + i, codes, Q_MIN(Q_LANES, shape.columns - i), &scaler);
        }
    }
}

static void combine_wide(const q_combine_layer *layer, const void *a, const void *b, void *output)
{
    const q_broadcast *shape = &layer->shape;
    int32_t row, i, at = 0;
    for (row = 0; row < shape->rows; ++row) {
        for (i = 0; i < shape->columns; ++i, ++at) {
            const int64_t x = q_read(a, layer->a_type, at) - layer->a_zero;
            const int64_t y = q_read(b, layer->b_type, row * shape->b_row_step + i * shape->b_column_step) - layer->b_zero;
            q_finish(&layer->rescale, 0, layer->product ? x * y : x * layer->a_weight + y * layer->b_weight, output, at);
        }
    }
}

void q_combine(const q_combine_layer *layer, const void *a, const void *b, void *output)
{
    if (!layer->rescale.quick) combine_wide(layer, a, b, output);
    else if (layer->product) combine_bytes(layer, a, b, output, 1);
    else combine_bytes(layer, a, b, output, 0);
}
