/* Pre-emphasis of a block: y[n] = x[n] - coefficient * x[n - 1]. */

static void emphasize_block(float *values, int32_t count, float coefficient, float *last) {
    for (int32_t i = 0; i < count; i++) {
        const float value = values[i];
        values[i] = value - coefficient * *last;
        *last = value;
    }
}
