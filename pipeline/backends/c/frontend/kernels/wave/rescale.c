/* Stretch or squeeze the whole clip to one length. */

typedef struct {
    wave base;
} rescale_wave;

static void read_rescaled(wave *self, int64_t index, int32_t count, real *out) {
    cursor at = cursor_at(index, (int32_t)self->input->length, (int32_t)self->length);
    real block[READ_BLOCK];
    int32_t first = 0, end = 0;
    for (int32_t i = 0; i < count; i++) {
        const neighbours pair = next_neighbours(&at);
        if (pair.right >= end) {
            first = pair.left;
            end = first + read_block(self->input, first, block);
        }
        out[i] = blend(block[pair.left - first], block[pair.right - first], pair.share);
    }
}

static wave *rescale(rescale_wave *self, wave *input, int64_t length) {
    self->base = (wave){read_rescaled, input, length, length, 0};
    return &self->base;
}
