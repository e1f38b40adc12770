/* A pass of any odd radix. After its twiddles come the cosine and sine of 2 pi k / radix, for each k.
 * Outputs j and radix - j share their products, and differ only in the sign of the sines. */

INLINE phasors weighed(phasors sum, phasors term, twiddle factor) {
    return (phasors){plus(sum.re, turned(term.re, factor)), plus(sum.im, turned(term.im, factor))};
}

static void odd_radix_pass(const fft_pass *pass, const real *in, real *out) {
    const int32_t radix = pass->radix, done = pass->done, groups = pass->groups, part = done * groups, points = radix * part;
    const twiddle *const roots = pass->twiddles + 2 * (radix - 1) * groups;
    for (int32_t group = 0; group < groups; group++, out += (radix - 1) * done) {
        for (const real *const end = in + done; in != end; in += LANES, out += LANES) {
            const phasors first = load(in, points);
            phasors total = first;
            for (int32_t k = 1; k < radix; k++) total = sum_of_two(total, load(in + k * part, points));
            save(out, points, total);
            for (int32_t j = 1; 2 * j < radix; j++) {
                const twiddle *const low = pass->twiddles + 2 * (j - 1) * groups + group;
                const twiddle *const high = pass->twiddles + 2 * (radix - j - 1) * groups + group;
                phasors even = first, odd = difference(first, first);
                for (int32_t k = 1, angle = j; 2 * k < radix; k++, angle += angle + j < radix ? j : j - radix) {
                    const phasors a = load(in + k * part, points), b = load(in + (radix - k) * part, points);
                    even = weighed(even, sum_of_two(a, b), roots[2 * angle]);
                    odd = weighed(odd, difference(a, b), roots[2 * angle + 1]);
                }
                save(out + j * done, points, rotated(minus_i_times(even, odd), low[0], low[groups]));
                save(out + (radix - j) * done, points, rotated(plus_i_times(even, odd), high[0], high[groups]));
            }
        }
    }
}
