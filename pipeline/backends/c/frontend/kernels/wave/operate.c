/* One operation on each sample. */

typedef struct {
    wave base;
    operation kind;
    float operand;
} operate_wave;

static void read_operated(wave *self, int64_t index, int32_t count, float *out) {
    const operate_wave *step = (const operate_wave *)self;
    self->input->read(self->input, index, count, out);
    operate(out, count, step->kind, &step->operand, 1);
}

static wave *operate_on(operate_wave *self, wave *input, operation kind, float operand) {
    *self = (operate_wave){{read_operated, input, input->length, input->settled, input->rate}, kind, operand};
    return &self->base;
}
