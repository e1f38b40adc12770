/* Angles, from -pi to pi. */

static void take_phases(const float *in, parts from, int32_t bins, float *out) {
    for (int32_t k = 0; k < bins; k++, in += from.step) out[k] = atan2f(in[from.gap], in[0]);
}
