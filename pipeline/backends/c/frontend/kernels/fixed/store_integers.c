/* Features as the network's integers. */

static void store_integers(const real *values, int32_t count, void *out, int32_t first, int32_t stride) {
    for (int32_t i = 0; i < count; i++) {
        const real value = values[i] < INPUT_LOWEST ? INPUT_LOWEST : values[i] > INPUT_HIGHEST ? INPUT_HIGHEST : values[i];
        const int32_t steps = (times(shifted(value, INPUT_SHIFT), INPUT_FACTOR) + 2048) >> 12;
        ((INPUT_TYPE *)out)[first + i * stride] = (INPUT_TYPE)(steps + INPUT_ZERO_POINT);
    }
}
