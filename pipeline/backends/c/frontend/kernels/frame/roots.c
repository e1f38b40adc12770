/* Magnitudes from powers. */

static void take_roots(float *values, int32_t count) {
    for (const float *const end = values + count; values != end; values++) *values = square_root(*values);
}
