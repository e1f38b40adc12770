/* A pass of radix 2. It comes last, where no twiddles are left. */

static void radix_2_pass(const fft_pass *pass, const real *in, real *out) {
    const int32_t part = pass->done;
    for (const real *const end = in + part; in != end; in += LANES, out += LANES) {
        const phasors a = load(in, 2 * part), b = load(in + part, 2 * part);
        save(out, 2 * part, sum_of_two(a, b));
        save(out + part, 2 * part, difference(a, b));
    }
}
