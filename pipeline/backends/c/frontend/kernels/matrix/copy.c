/* Copy values into another layout. */

static void copy_values(axes size, const real *in, axes in_strides, real *out, axes out_strides) {
    for (int32_t i = 0; i < size.outer; i++) {
        for (int32_t j = 0; j < size.middle; j++) {
            for (int32_t k = 0; k < size.inner; k++) {
                out[place_of(out_strides, i, j, k)] = in[place_of(in_strides, i, j, k)];
            }
        }
    }
}
