/* factor * ln(max(x, least) + offset) - shift */

/* With x = m * 2^e for an m near 1, ln m is 2 atanh((m - 1) / (m + 1)), whose series is short. x is a normal float. */
INLINE float natural_logarithm(float x) {
    union { float value; uint32_t bits; } m;
    int32_t exponent;
    float s, square;
    m.value = x;
    exponent = (int32_t)((m.bits + 0x004AFB0Du) >> 23) - 127;
    m.bits -= (uint32_t)exponent << 23;
    s = (m.value - 1.0f) / (m.value + 1.0f);
    square = s * s;
    return (float)exponent * 0.69314718f + s * (2.0f + square * (0.66666667f + square * (0.4f + square * (2.0f / 7.0f))));
}

static void take_logarithm(float *values, int32_t count, float factor, float least, float offset, float shift) {
    for (int32_t i = 0; i < count; i++) {
        values[i] = factor * natural_logarithm((values[i] > least ? values[i] : least) + offset) - shift;
    }
}
