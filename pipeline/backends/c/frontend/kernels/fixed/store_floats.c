/* Features as floats. */

static void store_floats(const real *values, int32_t count, void *out, int32_t first, int32_t stride) {
    for (int32_t i = 0; i < count; i++) ((float *)out)[first + i * stride] = (float)values[i] * FEATURE_STEP;
}
