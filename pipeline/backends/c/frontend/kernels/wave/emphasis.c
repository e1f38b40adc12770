/* Pre-emphasis: y[n] = x[n] - coefficient * x[n - 1]. y[0] is x[0] or, extrapolated, 3 x[0] - x[1]. */

typedef struct {
    wave base;
    weight coefficient;
    int extrapolate;
} emphasis_wave;

static void read_emphasized(wave *self, int64_t index, int32_t count, real *out) {
    const emphasis_wave *step = (const emphasis_wave *)self;
    const weight coefficient = step->coefficient;
    wave *input = self->input;
    real *at = out + count - 1;
    input->read(input, index, count, out);
#if LANES > 1
    for (; at - out >= 4; at -= 4) put(at - 3, minus(get(at - 3), turned(get(at - 4), coefficient)));
#endif
    for (; at != out; at--) *at -= times(at[-1], coefficient);
    if (index > 0) *out -= times(sample_at(input, index - 1), coefficient);
    else if (step->extrapolate && input->length > 1) *out = 3 * *out - sample_at(input, 1);
}

static wave *emphasize(emphasis_wave *self, wave *input, weight coefficient, int extrapolate) {
    const int64_t settled = extrapolate && input->settled < 2 ? 0 : input->settled;
    *self = (emphasis_wave){{read_emphasized, input, input->length, settled, input->rate}, coefficient, extrapolate};
    return &self->base;
}
