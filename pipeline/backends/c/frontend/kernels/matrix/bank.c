/* A matrix without the zeros at the ends of its rows, applied along the middle axis. `spans` holds each row's first
 * input and its number of weights. */

static void filter_features(const real *in, axes size, const int32_t *spans, const weight *weights, int32_t rows, real *out) {
    const axes from = {size.middle * size.inner, size.inner, 1}, to = {rows * size.inner, size.inner, 1};
    for (int32_t row = 0; row < rows; row++, weights += spans[1], spans += 2) {
        for (int32_t i = 0; i < size.outer; i++) {
            for (int32_t k = 0; k < size.inner; k++) {
                const real *const first = in + place_of(from, i, spans[0], k);
                real sum = 0;
                for (int32_t j = 0; j < spans[1]; j++) sum += times(first[j * size.inner], weights[j]);
                out[place_of(to, i, row, k)] = sum;
            }
        }
    }
}
