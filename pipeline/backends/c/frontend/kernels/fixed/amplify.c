/* Applies a gain in octaves. What would pass `limit` stays there. */

static void amplify(real *values, int32_t count, int32_t gain, real limit) {
    const weight mantissa = mantissa_of(gain) / 2;
    const int32_t whole = (gain >> 16) + 1, bits = whole < -31 ? -31 : whole > 31 ? 31 : whole;
    const real most = bits < 0 ? INT32_MAX : limit >> bits;
    for (int32_t i = 0; i < count; i++) {
        const real value = times(values[i], mantissa);
        values[i] = value > most ? limit : value < -most ? -limit : shifted(value, bits);
    }
}
