/* One operation on each sample. */

typedef struct {
    wave base;
    operation kind;
    float operand;
} affine_wave;

static float affine_at(wave *self, int64_t index) {
    const affine_wave *step = (const affine_wave *)self;
    float value = self->input->at(self->input, index);
    operate(&value, 1, step->kind, &step->operand, 1);
    return value;
}

static wave *affine(affine_wave *self, wave *input, operation kind, float operand) {
    *self = (affine_wave){{affine_at, input, input->length, input->settled, input->rate}, kind, operand};
    return &self->base;
}
