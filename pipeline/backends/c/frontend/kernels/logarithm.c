/* factor * ln(max(x, least) + offset) - shift */

static void take_logarithm(float *values, int32_t count, float factor, float least, float offset, float shift) {
    for (int32_t i = 0; i < count; i++) {
        values[i] = factor * logf((values[i] > least ? values[i] : least) + offset) - shift;
    }
}
