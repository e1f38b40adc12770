/* Holds values between two bounds. */

static void clamp_values(real *values, int32_t count, real low, real high) {
    for (int32_t i = 0; i < count; i++) values[i] = values[i] < low ? low : values[i] > high ? high : values[i];
}
