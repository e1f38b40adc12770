/* Replaces the samples in `frame` by their complex spectrum. */

static void complex_spectrum(const fourier *fft, float *frame, float *spare, parts to) {
    const int32_t bins = fft->size / 2 + 1;
    if (spectrum(fft, frame, spare) == frame) memcpy(spare, frame, 2 * (size_t)bins * sizeof *frame);
    for (int32_t k = 0; k < bins; k++, frame += to.step) {
        frame[0] = spare[k];
        frame[to.gap] = spare[bins + k];
    }
}
