/* Normalization of features, in place. */

static void normalize_values(real *values, int32_t count, measure kind, int32_t level, weight bottom, real limit) {
    values_wave source = wave_of(values, count);
    level_wave step;
    int32_t gain = -POINT * OCTAVE;
    wave *normalized = normalize(&step, &source.base, kind, level, bottom, &gain);
    normalized->read(normalized, 0, count, values);
    amplify(values, count, gain + POINT * OCTAVE, limit);
}
