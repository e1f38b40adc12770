/* From a complex spectrum in `frame` to the `length` samples after the lead, also in `frame`. The inverse transform is
 * the conjugate of the forward one's, taken on conjugates. Each buffer holds size + 2 values, or twice an odd size. */

static void inverse_spectrum(const fourier *fft, float *frame, parts from, float *spare) {
    const int32_t size = fft->size, half = size / 2, odd = size % 2, plane = odd ? size : half + 1;
    const float share = 1.0f / (float)(odd ? size : half);
    for (int32_t k = 0; k <= half; k++) {
        spare[k] = frame[k * from.step] * share;
        spare[plane + k] = -frame[k * from.step + from.gap] * share;
    }
    if (odd) {
        spare[size] = 0.0f;
        for (int32_t k = 1; k <= half; k++) {
            spare[size - k] = spare[k];
            spare[2 * size - k] = -spare[size + k];
        }
        memmove(frame, transform(fft, spare, frame) + fft->lead, (size_t)fft->length * sizeof *frame);
        return;
    }
    untangle(fft, spare, plane, frame, half);
    frame[0] = 0.5f * (spare[0] + spare[half]);
    frame[half] = 0.5f * (spare[half] - spare[0]);
    if (transform(fft, frame, spare) == frame) memcpy(spare, frame, (size_t)size * sizeof *frame);
    for (int32_t i = 0; i < half; i++) {
        frame[2 * i] = spare[i];
        frame[2 * i + 1] = -spare[half + i];
    }
    if (fft->lead) memmove(frame, frame + fft->lead, (size_t)fft->length * sizeof *frame);
}
