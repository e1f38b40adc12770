/* The spectrum of a real frame. */

static void apply_window(const fourier *fft, real *frame) {
    const twiddle *window = fft->window;
    const real *const end = frame + fft->length;
    real *at = frame;
#if LANES > 1
    for (const real *const whole = frame + (fft->length & ~3); at != whole; at += 4, window += 4) put(at, product(get(at), get(window)));
    for (; at != end; at++) *at *= *window++;
#else
    UNROLLED for (; at != end; at++) *at = product(*at, *window++);
#endif
    if (fft->lead) {
        memmove(frame + fft->lead, frame, (size_t)fft->length * sizeof *frame);
        memset(frame, 0, (size_t)fft->lead * sizeof *frame);
    }
    memset(at + fft->lead, 0, (size_t)(fft->size - fft->lead - fft->length) * sizeof *frame);
}

static void part_even_and_odd(const real *samples, int32_t points, real *planes) {
    UNROLLED for (const real *const end = planes + points; planes != end; planes += LANES, samples += 2 * LANES) {
#if LANES > 1
        const uint32x4_t even = vidupq_n_u32(0, 2);
        save(planes, points, (phasors){vldrwq_gather_shifted_offset_f32(samples, even), vldrwq_gather_shifted_offset_f32(samples + 1, even)});
#else
        save(planes, points, load(samples, 1));
#endif
    }
}

/* From the samples in `frame` to size / 2 + 1 real parts and as many imaginary ones, in the buffer that it returns.
 * Each buffer holds size + 2 values, or twice the size if that is odd. */
static real *spectrum(const fourier *fft, real *frame, real *spare) {
    const int32_t size = fft->size, points = size / 2;
    real *planes, *bins;
    apply_window(fft, frame);
    if (size % 2) {
        memset(frame + size, 0, (size_t)size * sizeof *frame);
        bins = transform(fft, frame, spare);
        memmove(bins + points + 1, bins + size, (size_t)(points + 1) * sizeof *bins);
        return bins;
    }
    part_even_and_odd(frame, points, spare);
    planes = transform(fft, spare, frame);
    bins = planes == frame ? spare : frame;
    untangle(fft, planes, points, bins, points + 1);
    bins[0] = planes[0] + planes[points];
    bins[points] = planes[0] - planes[points];
    bins[points + 1] = bins[size + 1] = 0;
    return bins;
}
