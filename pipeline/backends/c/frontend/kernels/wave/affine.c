/* (x + before) * factor + after, on a waveform. */

typedef struct {
    wave base;
    float before, factor, after;
} affine_wave;

static void read_affine(wave *self, int64_t index, int32_t count, float *out) {
    const affine_wave *step = (const affine_wave *)self;
    self->input->read(self->input, index, count, out);
    scale_values(out, count, step->before, step->factor, step->after);
}

static wave *affine(affine_wave *self, wave *input, float before, float factor, float after) {
    *self = (affine_wave){{read_affine, input, input->length, input->settled, input->rate}, before, factor, after};
    return &self->base;
}
