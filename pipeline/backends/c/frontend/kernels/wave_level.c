/* Normalization: (x - centre) / size * level + bottom, with the centre and the size measured on the whole input. */

typedef enum { LEVEL_PEAK, LEVEL_SIGNED_PEAK, LEVEL_MIN_MAX, LEVEL_RMS, LEVEL_STANDARD, LEVEL_L1, LEVEL_L2 } measure;

typedef struct {
    wave base;
    float centre, size, level, bottom;
} level_wave;

static void measure_range(level_wave *step, wave *input, measure kind) {
    float low = input->at(input, 0), high = low;
    for (int64_t i = 1; i < input->length; i++) {
        const float value = input->at(input, i);
        if (value < low) low = value;
        if (value > high) high = value;
    }
    if (kind == LEVEL_MIN_MAX) step->centre = low;
    step->size = kind == LEVEL_PEAK && -low > high ? -low : high - step->centre;
}

/* The sum of x, |x| or x * x about `centre`. In double, because a float sum of a long clip drifts. */
static float sum_of(wave *input, float centre, int exponent) {
    double sum = 0.0;
    for (int64_t i = 0; i < input->length; i++) {
        const float value = input->at(input, i) - centre;
        sum += (double)(exponent == 0 ? value : exponent == 1 ? fabsf(value) : value * value);
    }
    return (float)sum;
}

static float level_at(wave *self, int64_t index) {
    const level_wave *step = (const level_wave *)self;
    const float value = self->input->at(self->input, index) - step->centre;
    return (step->size != 0.0f ? value / step->size * step->level : value) + step->bottom;
}

static wave *normalize(level_wave *self, wave *input, measure kind, float level, float bottom) {
    const float count = (float)input->length;
    *self = (level_wave){{level_at, input, input->length, input->length, input->rate}, 0.0f, 0.0f, level, bottom};
    if (kind == LEVEL_STANDARD) self->centre = sum_of(input, 0.0f, 0) / count;
    if (kind == LEVEL_PEAK || kind == LEVEL_SIGNED_PEAK || kind == LEVEL_MIN_MAX) measure_range(self, input, kind);
    else if (kind == LEVEL_L1) self->size = sum_of(input, 0.0f, 1);
    else self->size = sqrtf(sum_of(input, self->centre, 2) / (kind == LEVEL_L2 ? 1.0f : count));
    return &self->base;
}
