/* A matrix without the zeros at the ends of its rows. `spans` holds each row's first input and its number of weights. */

static void filter_frame(const real *in, const int32_t *spans, const weight *weights, int32_t rows, real *out) {
    for (const real *const end = out + rows; out != end; weights += spans[1], spans += 2) {
        *out++ = dot(in + spans[0], weights, spans[1]);
    }
}
