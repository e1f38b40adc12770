/* Normalization of features, in place. */

static void normalize_values(float *values, int32_t count, measure kind, float level, float bottom) {
    source_wave source = float_source(values, (size_t)count, 0, 1.0f);
    level_wave step;
    wave *normalized = normalize(&step, &source.base, kind, level, bottom);
    for (int32_t i = 0; i < count; i++) values[i] = normalized->at(normalized, i);
}
