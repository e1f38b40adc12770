/* Octaves of magnitudes that are amplified by `gain`, and raised to a power. */

static void bins_in_octaves(real *values, int32_t count, int32_t gain, weight power) {
    for (int32_t i = 0; i < count; i++) values[i] = values[i] ? times(octaves_of((uint32_t)values[i]) + gain, power) : SILENT;
}
