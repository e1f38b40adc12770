/* Magnitudes from powers. */

static void take_roots(float *values, int32_t count) {
    for (int32_t i = 0; i < count; i++) values[i] = sqrtf(values[i]);
}
