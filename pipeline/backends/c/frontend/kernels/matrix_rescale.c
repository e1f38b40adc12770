/* Resize (rows, columns, channels) features. */

static float blend_columns(const float *in, axes strides, int64_t row, neighbours columns, int32_t channel) {
    const float left = in[place_of(strides, (int32_t)row, (int32_t)columns.left, channel)];
    return blend(left, in[place_of(strides, (int32_t)row, (int32_t)columns.right, channel)], columns.share);
}

static void rescale_features(const float *in, axes from, axes to, float *out) {
    const axes strides = {from.middle * from.inner, from.inner, 1};
    const double row_step = 1.0 / ((double)to.outer / from.outer);
    const double column_step = 1.0 / ((double)to.middle / from.middle);
    for (int32_t y = 0; y < to.outer; y++) {
        const neighbours rows = neighbours_of(y, row_step, from.outer);
        for (int32_t x = 0; x < to.middle; x++) {
            const neighbours columns = neighbours_of(x, column_step, from.middle);
            for (int32_t k = 0; k < to.inner; k++) {
                const float upper = blend_columns(in, strides, rows.left, columns, k);
                *out++ = blend(upper, blend_columns(in, strides, rows.right, columns, k), rows.share);
            }
        }
    }
}
