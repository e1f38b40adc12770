/* Features as a waveform, to measure them. */

typedef struct {
    wave base;
    const real *values;
} values_wave;

static void read_values(wave *self, int64_t index, int32_t count, real *out) {
    memmove(out, ((const values_wave *)self)->values + index, (size_t)count * sizeof *out);
}

static values_wave wave_of(const real *values, int32_t count) { return (values_wave){{read_values, NULL, count, count, 0}, values}; }
