/* Spectra with an exponent other than 1 or 2. */

static void raise_to(float *values, int32_t count, float exponent) {
    for (int32_t i = 0; i < count; i++) values[i] = powf(values[i], exponent);
}
