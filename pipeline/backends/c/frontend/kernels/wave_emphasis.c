/* Pre-emphasis: y[n] = x[n] - coefficient * x[n - 1]. y[0] is x[0] or, extrapolated, 3 x[0] - x[1]. */

typedef struct {
    wave base;
    float coefficient;
    int extrapolate;
} emphasis_wave;

static float emphasis_at(wave *self, int64_t index) {
    const emphasis_wave *step = (const emphasis_wave *)self;
    wave *input = self->input;
    const float earlier = input->at(input, index > 0 ? index - 1 : 0);
    if (index > 0) return input->at(input, index) - step->coefficient * earlier;
    return step->extrapolate && input->length > 1 ? 3.0f * earlier - input->at(input, 1) : earlier;
}

static wave *emphasize(emphasis_wave *self, wave *input, float coefficient, int extrapolate) {
    const int64_t settled = extrapolate && input->settled < 2 ? 0 : input->settled;
    *self = (emphasis_wave){{emphasis_at, input, input->length, settled, input->rate}, coefficient, extrapolate};
    return &self->base;
}
