/* Normalization of features, in place. */

static void normalize_values(float *values, int32_t count, measure kind, float level, float bottom) {
    values_wave source = wave_of(values, count);
    level_wave step;
    wave *normalized = normalize(&step, &source.base, kind, level, bottom);
    normalized->read(normalized, 0, count, values);
}
