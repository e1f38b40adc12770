/* The DCT of each frame's bands, as a product with its matrix. Frames are rows, or else columns. */

static void cepstra(const float *in, const float *dct, int32_t coefficients, int32_t bands, int32_t frames, int in_rows,
                    float *out) {
    const int32_t stride = in_rows ? 1 : frames;
    for (int32_t t = 0; t < frames; t++) {
        const float *frame = in + (in_rows ? t * bands : t);
        for (int32_t k = 0; k < coefficients; k++) {
            float sum = 0.0f;
            for (int32_t band = 0; band < bands; band++) sum += dct[k * bands + band] * frame[band * stride];
            out[in_rows ? t * coefficients + k : k * frames + t] = sum;
        }
    }
}
