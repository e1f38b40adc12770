/* A pass of radix 4. */

typedef struct {
    phasors first, second, third, fourth;
} quartet;

INLINE quartet butterfly(const real *in, int32_t part) {
    const phasors a = load(in, 4 * part), c = load(in + 2 * part, 4 * part), even = sum_of_two(a, c), near = difference(a, c);
    const phasors b = load(in + part, 4 * part), d = load(in + 3 * part, 4 * part), odd = sum_of_two(b, d), far = difference(b, d);
    return (quartet){sum_of_two(even, odd), minus_i_times(near, far), difference(even, odd), plus_i_times(near, far)};
}

#if LANES > 1
INLINE void save_every_fourth(real *to, int32_t points, phasors values) {
    vstrwq_scatter_shifted_offset_f32(to, vidupq_n_u32(0, 4), values.re);
    vstrwq_scatter_shifted_offset_f32(to + points, vidupq_n_u32(0, 4), values.im);
}

/* A group is one point here, so a vector holds four groups. The last vector may overlap the one before. */
static void first_radix_4_pass(const fft_pass *pass, const real *in, real *out) {
    const int32_t part = pass->groups, points = 4 * part;
    for (int32_t next = 0; next < part; next += 4) {
        const int32_t i = next < part - 4 ? next : part - 4;
        const twiddle *const turns = pass->twiddles + i;
        const quartet y = butterfly(in + i, part);
        save_every_fourth(out + 4 * i, points, y.first);
        save_every_fourth(out + 4 * i + 1, points, each_rotated(y.second, load(turns, part)));
        save_every_fourth(out + 4 * i + 2, points, each_rotated(y.third, load(turns + 2 * part, part)));
        save_every_fourth(out + 4 * i + 3, points, each_rotated(y.fourth, load(turns + 4 * part, part)));
    }
}
#endif

static void radix_4_pass(const fft_pass *pass, const real *in, real *out) {
    const int32_t done = pass->done, groups = pass->groups, part = done * groups, points = 4 * part;
#if LANES > 1
    if (done == 1) {
        first_radix_4_pass(pass, in, out);
        return;
    }
#endif
    for (const real *const end = in + done; in != end; in += LANES, out += LANES) { /* The first group's twiddles are 1. */
        const quartet y = butterfly(in, part);
        save(out, points, y.first);
        save(out + done, points, y.second);
        save(out + 2 * done, points, y.third);
        save(out + 3 * done, points, y.fourth);
    }
    for (const twiddle *turns = pass->twiddles + 1; turns != pass->twiddles + groups; turns++) {
        const twiddle re1 = turns[0], im1 = turns[groups], re2 = turns[2 * groups], im2 = turns[3 * groups];
        const twiddle re3 = turns[4 * groups], im3 = turns[5 * groups];
        out += 3 * done;
        for (const real *const end = in + done; in != end; in += LANES, out += LANES) {
            const quartet y = butterfly(in, part);
            save(out, points, y.first);
            save(out + done, points, rotated(y.second, re1, im1));
            save(out + 2 * done, points, rotated(y.third, re2, im2));
            save(out + 3 * done, points, rotated(y.fourth, re3, im3));
        }
    }
}
