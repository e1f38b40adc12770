/* Multiplies a spectrum by a complex mask, in place. */

static void apply_complex_mask(float *values, parts at, int32_t bins, const float *mask, parts from) {
    for (int32_t k = 0; k < bins; k++, values += at.step, mask += from.step) {
        const float re = values[0], im = values[at.gap];
        values[0] = re * mask[0] - im * mask[from.gap];
        values[at.gap] = re * mask[from.gap] + im * mask[0];
    }
}
