/* Raise what lies more than `depth` below the peak, unless that is 0. With `relative`, the peak becomes 0. */

static void refer_to_peak(float *values, int32_t count, float depth, int relative) {
    float peak = values[0];
    for (int32_t i = 1; i < count; i++) {
        if (values[i] > peak) peak = values[i];
    }
    for (int32_t i = 0; i < count; i++) {
        if (depth > 0.0f && values[i] < peak - depth) values[i] = peak - depth;
        if (relative) values[i] -= peak;
    }
}
