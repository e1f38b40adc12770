/* A Stockham FFT of any size, on a plane of real parts and then one of imaginary parts. Small prime factors make it fast. */

typedef struct {
    lanes re, im;
} phasors;

typedef struct fft_pass fft_pass;
struct fft_pass {
    void (*run)(const fft_pass *pass, const real *in, real *out);
    int32_t radix, done, groups; /* The earlier passes' radices multiply to `done`, and the later ones' to `groups`. */
    const twiddle *twiddles;     /* For each output but the first: each group's real part, then each one's imaginary part. */
};

/* Of real samples. An even size is transformed as half as many points, with the odd samples as imaginary parts. */
typedef struct {
    int32_t size, lead, length; /* The window's `length` samples lie after `lead` zeros. */
    const twiddle *window;
    const twiddle *turns; /* exp(-2 pi i k / size) for k from 1 to size / 4, as two planes. */
    int32_t pass_count;
    const fft_pass *passes;
} fourier;

INLINE phasors load(const real *from, int32_t points) { return (phasors){get(from), get(from + points)}; }
INLINE phasors sum_of_two(phasors a, phasors b) { return (phasors){plus(a.re, b.re), plus(a.im, b.im)}; }
INLINE phasors difference(phasors a, phasors b) { return (phasors){minus(a.re, b.re), minus(a.im, b.im)}; }
INLINE phasors minus_i_times(phasors a, phasors b) { return (phasors){plus(a.re, b.im), minus(a.im, b.re)}; }
INLINE phasors plus_i_times(phasors a, phasors b) { return (phasors){minus(a.re, b.im), plus(a.im, b.re)}; }

INLINE void save(real *to, int32_t points, phasors values) {
    put(to, values.re);
    put(to + points, values.im);
}

INLINE phasors rotated(phasors a, twiddle re, twiddle im) {
    return (phasors){minus(turned(a.re, re), turned(a.im, im)), plus(turned(a.re, im), turned(a.im, re))};
}

INLINE phasors each_rotated(phasors a, phasors by) {
    return (phasors){minus(product(a.re, by.re), product(a.im, by.im)), plus(product(a.re, by.im), product(a.im, by.re))};
}

/* Returns whichever buffer holds the result. */
static real *transform(const fourier *fft, real *in, real *out) {
    for (int32_t i = 0; i < fft->pass_count; i++) {
        real *const result = out;
        fft->passes[i].run(&fft->passes[i], in, out);
        out = in;
        in = result;
    }
    return in;
}

/* Between the transform of size / 2 points and the real signal's, for all but the first and last bin. It goes either way,
 * the other one on conjugates. Each side's imaginary parts lie one `plane` after its real ones. */
static void untangle(const fourier *fft, const real *in, int32_t in_plane, real *out, int32_t out_plane) {
    const int32_t points = fft->size / 2, pairs = points / 2;
    for (int32_t k = 1; k <= pairs; k += LANES) {
        const phasors a = load(in + k, in_plane);
        const phasors b = {get_backwards(in + points - k), get_backwards(in + in_plane + points - k)};
        const phasors even = {plus(a.re, b.re), minus(a.im, b.im)};
        const phasors odd = each_rotated((phasors){plus(a.im, b.im), minus(b.re, a.re)}, load(fft->turns + k - 1, pairs));
        save(out + k, out_plane, (phasors){halved(plus(even.re, odd.re)), halved(plus(even.im, odd.im))});
        put_backwards(out + points - k, halved(minus(even.re, odd.re)));
        put_backwards(out + out_plane + points - k, halved(minus(odd.im, even.im)));
    }
}
