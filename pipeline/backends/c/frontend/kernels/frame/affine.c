/* (x + before) * factor + after */

static void scale_values(real *values, int32_t count, real before, weight factor, real after) {
    const real *const end = values + count;
#if LANES > 1
    for (const real *const whole = values + (count & ~3); values != whole; values += 4) {
        put(values, vaddq_n_f32(turned(vaddq_n_f32(get(values), before), factor), after));
    }
#endif
    UNROLLED for (; values != end; values++) *values = times(*values + before, factor) + after;
}
