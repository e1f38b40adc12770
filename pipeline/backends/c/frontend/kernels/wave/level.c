/* Normalization: (x - centre) / size * level + bottom, with the centre and the size measured on the whole input. */

typedef struct {
    wave base;
    float centre, size, level, bottom;
} level_wave;

/* The sum of x, |x| or x * x about `centre`. What each addition rounds off is carried, because a long sum drifts. */
static float sum_of(wave *input, float centre, int exponent) {
    float block[READ_BLOCK], sum = 0.0f, lost = 0.0f;
    for (int64_t first = 0; first < input->length; first += READ_BLOCK) {
        const int32_t count = read_block(input, first, block);
        const float before = sum;
        float part = 0.0f;
        if (centre != 0.0f) scale_values(block, count, -centre, 1.0f, 0.0f);
        if (exponent == 2) part = dot(block, block, count);
        else for (int32_t i = 0; i < count; i++) part += exponent ? fabsf(block[i]) : block[i];
        part += lost;
        sum += part;
        lost = part - (sum - before);
    }
    return sum;
}

static void measure_level(level_wave *step, wave *input, measure kind) {
    const float count = (float)input->length;
    if (kind <= LEVEL_MIN_MAX) {
        const range span = range_of(input);
        if (kind == LEVEL_MIN_MAX) step->centre = span.low;
        step->size = kind == LEVEL_PEAK && -span.low > span.high ? -span.low : span.high - step->centre;
        return;
    }
    if (kind == LEVEL_STANDARD) { /* About the first sample, so that a constant has exactly no deviation. */
        step->centre = sample_at(input, 0);
        step->centre += sum_of(input, step->centre, 0) / count;
    }
    if (kind == LEVEL_L1) step->size = sum_of(input, 0.0f, 1);
    else step->size = square_root(sum_of(input, step->centre, 2) / (kind == LEVEL_L2 ? 1.0f : count));
}

static void read_level(wave *self, int64_t index, int32_t count, float *out) {
    const level_wave *step = (const level_wave *)self;
    const float factor = step->size != 0.0f ? step->level / step->size : 1.0f;
    self->input->read(self->input, index, count, out);
    if (factor - factor == 0.0f) scale_values(out, count, -step->centre, factor, step->bottom);
    else for (int32_t i = 0; i < count; i++) out[i] = (out[i] - step->centre) / step->size * step->level + step->bottom;
}

static wave *normalize(level_wave *self, wave *input, measure kind, float level, float bottom) {
    *self = (level_wave){{read_level, input, input->length, input->length, input->rate}, 0.0f, 0.0f, level, bottom};
    measure_level(self, input, kind);
    return &self->base;
}
