/* Squared magnitudes. */

static void take_powers(const float *in, parts from, int32_t bins, float *out) {
    for (int32_t k = 0; k < bins; k++, in += from.step) out[k] = in[0] * in[0] + in[from.gap] * in[from.gap];
}
