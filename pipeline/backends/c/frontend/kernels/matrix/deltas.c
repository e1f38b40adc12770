/* Filter along time, the outer axis. At the ends the edge frame repeats, or with `inside` the window stops moving. */

static int32_t clamped(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

static void derive(axes size, const real *in, axes in_strides, real *out, axes out_strides, const weight *taps,
                   int32_t reach, int inside) {
    const int32_t last = size.outer - 1;
    for (int32_t t = 0; t <= last; t++) {
        const int32_t centre = inside ? clamped(t, reach, last - reach) : t;
        for (int32_t j = 0; j < size.middle; j++) {
            for (int32_t k = 0; k < size.inner; k++) {
                real sum = 0;
                for (int32_t shift = -reach; shift <= reach; shift++) {
                    sum += times(in[place_of(in_strides, clamped(centre + shift, 0, last), j, k)], taps[shift + reach]);
                }
                out[place_of(out_strides, t, j, k)] = sum;
            }
        }
    }
}
