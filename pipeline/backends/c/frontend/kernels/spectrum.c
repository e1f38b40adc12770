/* The power spectrum of a real frame, by a Stockham FFT of any size. Small prime factors make it fast. */

typedef struct {
    float re, im;
} phasor;

typedef struct {
    int32_t size;
    const float *turns; /* exp(-2 pi i k / size) as pairs, for k up to size / 2. */
    const float *window;
    int32_t window_length;
} fourier;

static phasor load(const float *pairs, int32_t index) { return (phasor){pairs[2 * index], pairs[2 * index + 1]}; }

static void store(float *pairs, int32_t index, phasor value) {
    pairs[2 * index] = value.re;
    pairs[2 * index + 1] = value.im;
}

static phasor times(phasor a, phasor b) { return (phasor){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

static phasor turn(const fourier *fft, int32_t k) {
    const int mirrored = 2 * k > fft->size;
    const phasor value = load(fft->turns, mirrored ? fft->size - k : k);
    return (phasor){value.re, mirrored ? -value.im : value.im};
}

/* One pass over `points` values, in which the earlier passes' radices multiply to `done`. */
static void radix_2_pass(const fourier *fft, int32_t points, int32_t done, const float *in, float *out) {
    const int32_t spacing = fft->size / points;
    for (int32_t group = 0; group < points / 2; group += done) {
        const phasor twiddle = turn(fft, group * spacing);
        for (int32_t i = group; i < group + done; i++) {
            const phasor a = load(in, i), b = load(in, i + points / 2);
            store(out, i + group, (phasor){a.re + b.re, a.im + b.im});
            store(out, i + group + done, times((phasor){a.re - b.re, a.im - b.im}, twiddle));
        }
    }
}

static void any_radix_pass(const fourier *fft, int32_t points, int32_t done, int32_t radix, const float *in,
                           float *out) {
    const int32_t spacing = fft->size / points, part = points / radix;
    for (int32_t i = 0; i < part; i++) {
        const int32_t group = i - i % done;
        for (int32_t j = 0; j < radix; j++) {
            phasor sum = {0.0f, 0.0f};
            for (int32_t k = 0, angle = j * group; k < radix; k++, angle = (angle + j * part) % points) {
                const phasor term = times(load(in, i + k * part), turn(fft, angle * spacing));
                sum = (phasor){sum.re + term.re, sum.im + term.im};
            }
            store(out, i + group * (radix - 1) + j * done, sum);
        }
    }
}

/* Returns whichever buffer holds the result. */
static float *transform(const fourier *fft, int32_t points, float *in, float *out) {
    for (int32_t done = 1, radix = 2; done < points; done *= radix) {
        float *result = out;
        while (points / done % radix) radix++;
        if (radix == 2) radix_2_pass(fft, points, done, in, out);
        else any_radix_pass(fft, points, done, radix, in, out);
        out = in;
        in = result;
    }
    return in;
}

/* Bin k of a real signal whose even and odd samples were transformed as real and imaginary parts. */
static phasor untangled(const fourier *fft, const float *pairs, int32_t k) {
    const int32_t points = fft->size / 2;
    const phasor a = load(pairs, k < points ? k : 0), b = load(pairs, k ? points - k : 0);
    const phasor odd = times((phasor){a.im + b.im, b.re - a.re}, turn(fft, k));
    return (phasor){0.5f * (a.re + b.re + odd.re), 0.5f * (a.im - b.im + odd.im)};
}

/* Replaces the samples in `frame` by size / 2 + 1 powers. Each buffer holds `size` floats; twice that if odd. */
static void power_spectrum(const fourier *fft, float *frame, float *spare) {
    const int32_t size = fft->size, odd = size % 2, bins = size / 2 + 1;
    float *pairs, *powers;
    memset(spare, 0, (size_t)(size << odd) * sizeof *spare);
    for (int32_t i = 0; i < fft->window_length; i++) spare[i << odd] = frame[i] * fft->window[i];
    pairs = transform(fft, odd ? size : size / 2, spare, frame);
    powers = pairs == frame ? spare : frame;
    for (int32_t k = 0; k < bins; k++) {
        const phasor bin = odd ? load(pairs, k) : untangled(fft, pairs, k);
        powers[k] = bin.re * bin.re + bin.im * bin.im;
    }
    if (powers != frame) memcpy(frame, powers, (size_t)bins * sizeof *frame);
}
