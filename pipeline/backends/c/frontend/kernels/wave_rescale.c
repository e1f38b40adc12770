/* Stretch or squeeze the whole clip to one length. */

typedef struct {
    wave base;
    double step;
} rescale_wave;

static float rescale_at(wave *self, int64_t index) {
    wave *input = self->input;
    const neighbours pair = neighbours_of(index, ((rescale_wave *)self)->step, input->length);
    const float left = input->at(input, pair.left);
    return blend(left, input->at(input, pair.right), pair.share);
}

static wave *rescale(rescale_wave *self, wave *input, int64_t length) {
    *self = (rescale_wave){{rescale_at, input, length, length, 0}, 1.0 / ((double)length / (double)input->length)};
    return &self->base;
}
