/* Raise what lies more than `depth` below the peak, unless that is 0. With `relative`, the peak becomes 0. */

static void refer_to_peak(real *values, int32_t count, real depth, int relative) {
    real peak = values[0];
    for (int32_t i = 1; i < count; i++) {
        if (values[i] > peak) peak = values[i];
    }
    for (int32_t i = 0; i < count; i++) {
        if (depth > 0 && values[i] < peak - depth) values[i] = peak - depth;
        if (relative) values[i] -= peak;
    }
}
