/* Puts values at `first`, `first + stride` and so on, in the type that `out` holds. */

typedef void store(const real *values, int32_t count, void *out, int32_t first, int32_t stride);

static UNUSED void store_reals(const real *values, int32_t count, void *out, int32_t first, int32_t stride) {
    for (int32_t i = 0; i < count; i++) ((real *)out)[first + i * stride] = values[i];
}
