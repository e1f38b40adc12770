/* Octaves of a filter bank's sums over magnitudes that are amplified by `gain`, and raised to a power of 1 or 2.
 * A band's weights add up to 1, and `gains` makes up for that. Each band is scaled to its own loudest bin. */

static void bands_in_octaves(const real *magnitudes, int32_t gain, int32_t power, const int32_t *spans, const weight *weights,
                             const int32_t *gains, int32_t bands, real *out) {
    for (int32_t band = 0; band < bands; band++, spans += 2) {
        const real *const bins = magnitudes + spans[0];
        int32_t sizes = 0, sum = 0, spare;
        for (int32_t i = 0; i < spans[1]; i++) sizes |= bins[i];
        spare = 30 / power - bit_length((uint32_t)sizes);
        for (int32_t i = 0; i < spans[1]; i++) {
            const int32_t value = shifted(bins[i], spare);
            sum += times(power == 2 ? value * value : value, *weights++);
        }
        out[band] = sum ? octaves_of((uint32_t)sum) + power * (gain - spare * OCTAVE) + gains[band] : SILENT;
    }
}
