/* Resize (rows, columns, channels) features. */

static real blend_columns(const real *in, axes strides, int32_t row, neighbours columns, int32_t channel) {
    const real left = in[place_of(strides, row, columns.left, channel)];
    return blend(left, in[place_of(strides, row, columns.right, channel)], columns.share);
}

static void rescale_features(const real *in, axes from, axes to, real *out) {
    const axes strides = {from.middle * from.inner, from.inner, 1};
    const cursor first_column = cursor_at(0, from.middle, to.middle);
    cursor row = cursor_at(0, from.outer, to.outer);
    for (int32_t y = 0; y < to.outer; y++) {
        const neighbours rows = next_neighbours(&row);
        cursor column = first_column;
        for (int32_t x = 0; x < to.middle; x++) {
            const neighbours columns = next_neighbours(&column);
            for (int32_t k = 0; k < to.inner; k++) {
                const real upper = blend_columns(in, strides, rows.left, columns, k);
                *out++ = blend(upper, blend_columns(in, strides, rows.right, columns, k), rows.share);
            }
        }
    }
}
