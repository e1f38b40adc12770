/* Complex numbers, as pairs, from magnitudes and angles. */

static void from_polar(const float *magnitudes, const float *phases, int32_t bins, float *out) {
    for (int32_t k = 0; k < bins; k++) {
        *out++ = magnitudes[k] * cosf(phases[k]);
        *out++ = magnitudes[k] * sinf(phases[k]);
    }
}
