/* Pad or crop (rows, columns, channels) features. The input's corner lands at (top, left). */

static void pad_features(const real *in, axes from, axes to, int32_t top, int32_t left, border outside,
                         const real *constants, real *out) {
    const axes strides = {from.middle * from.inner, from.inner, 1};
    for (int32_t y = 0; y < to.outer; y++) {
        const int32_t row = (int32_t)border_index(outside, y - top, from.outer);
        for (int32_t x = 0; x < to.middle; x++) {
            const int32_t column = (int32_t)border_index(outside, x - left, from.middle);
            for (int32_t k = 0; k < to.inner; k++) {
                *out++ = row < 0 || column < 0 ? constants[k] : in[place_of(strides, row, column, k)];
            }
        }
    }
}
