/* factor * log2(max(x, least) + offset) - shift, where x, least and offset are in octaves. */

static void take_logarithm(real *values, int32_t count, weight factor, int32_t least, int32_t offset, real shift) {
    for (int32_t i = 0; i < count; i++) {
        const int32_t value = values[i] > least ? values[i] : least, larger = value > offset ? value : offset;
        const int32_t below = value + offset - 2 * larger;
        const uint32_t rest = below > -20 * OCTAVE ? (uint32_t)mantissa_of(below) >> (8 - (below >> 16)) : 0;
        values[i] = times(larger + (rest >> 16 ? OCTAVE : looked_up(logarithms, rest)), factor) - shift;
    }
}
