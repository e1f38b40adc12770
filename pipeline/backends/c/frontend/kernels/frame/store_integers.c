/* Features as the network's integers, rounded half to even. */

static void store_integers(const real *values, int32_t count, void *out, int32_t first, int32_t stride) {
    for (int32_t i = 0; i < count; i++) {
        const float steps = values[i] / INPUT_SCALE;
        const float inside = steps > INPUT_HIGHEST ? INPUT_HIGHEST : steps > INPUT_LOWEST ? steps : INPUT_LOWEST;
        const float rounded = inside + 12582912.0f; /* Floats of this size are whole numbers. */
        ((INPUT_TYPE *)out)[first + i * stride] = (INPUT_TYPE)((int32_t)rounded - 12582912 + INPUT_ZERO_POINT);
    }
}
