/* Replaces the samples in `frame` by the powers of `count` bins from `first` on, each in its place. */

static void power_spectrum(const fourier *fft, int32_t first, int32_t count, float *frame, float *spare) {
    const float *re = spectrum(fft, frame, spare) + first, *im = re + fft->size / 2 + 1;
    float *out = frame + first;
    const float *const end = out + count;
#if LANES > 1
    for (const float *const whole = out + (count & ~3); out != whole; out += 4, re += 4, im += 4) {
        const phasors bins = {get(re), get(im)};
        put(out, plus(product(bins.re, bins.re), product(bins.im, bins.im)));
    }
#endif
    for (; out != end; re++, im++) *out++ = *re * *re + *im * *im;
}
