/* A mel filter bank without its zeros. `spans` holds each band's first bin and its number of weights. */

static void mel_bands(const float *spectrum, const int32_t *spans, const float *weights, int32_t bands, float *out) {
    for (int32_t band = 0; band < bands; band++) {
        const float *bins = spectrum + spans[2 * band];
        float sum = 0.0f;
        for (int32_t i = 0; i < spans[2 * band + 1]; i++) sum += bins[i] * *weights++;
        out[band] = sum;
    }
}
