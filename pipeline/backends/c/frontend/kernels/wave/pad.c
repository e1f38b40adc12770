/* Pad or crop to one length. */

/* Where the difference is odd, both centres crop more at the end; CENTER_LATE pads more at the start. */
typedef enum { ALIGN_START, ALIGN_CENTER, ALIGN_CENTER_LATE, ALIGN_END } alignment;

typedef struct {
    wave base;
    int64_t before;
    border outside;
    real constant;
} pad_wave;

static void read_padded(wave *self, int64_t index, int32_t count, real *out) {
    const pad_wave *step = (const pad_wave *)self;
    read_extended(self->input, index - step->before, count, step->outside, step->constant, out);
}

/* A stream is never cropped: its window of frames moves on instead. */
static wave *pad(pad_wave *self, wave *input, int64_t length, alignment align, border outside, real constant,
                 int streaming) {
    const int64_t missing = length - input->length;
    const int64_t half = (missing + (align == ALIGN_CENTER_LATE && missing > 0)) / 2;
    const int64_t before = align == ALIGN_START ? 0 : align == ALIGN_END ? missing : half;
    const int64_t settled = streaming ? input->settled : length;
    if (streaming && missing < 0) return input;
    *self = (pad_wave){{read_padded, input, length, settled, input->rate}, before, outside, constant};
    return &self->base;
}
