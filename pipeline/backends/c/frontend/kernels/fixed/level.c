/* Normalization. Only the centre and the sign are applied to each sample: the gain waits, in octaves. */

typedef struct {
    wave base;
    real centre;
    int inverted;
} level_wave;

/* The sum of x, |x| or x * x, for x = (sample - centre) >> bits. */
static int64_t sum_of(wave *input, real centre, int32_t bits, int exponent) {
    real block[READ_BLOCK];
    int64_t sum = 0;
    for (int64_t first = 0; first < input->length; first += READ_BLOCK) {
        const int32_t count = read_block(input, first, block);
        for (int32_t i = 0; i < count; i++) {
            const real value = (block[i] - centre) >> bits;
            sum += exponent == 0 ? value : exponent == 1 ? (real)size_of(value) : value * value;
        }
    }
    return sum;
}

static int32_t octaves_of_sum(int64_t sum) {
    const int32_t bits = bit_length((uint32_t)(sum >> 32));
    return octaves_of((uint32_t)(sum >> bits)) + bits * OCTAVE;
}

/* Finds the centre, and returns the size in octaves. */
static int32_t measure_level(level_wave *step, wave *input, measure kind) {
    const range span = range_of(input);
    const real peak = -span.low > span.high ? -span.low : span.high;
    int32_t bits;
    step->inverted = kind == LEVEL_SIGNED_PEAK && span.high < 0;
    if (kind == LEVEL_MIN_MAX) step->centre = span.low;
    if (kind == LEVEL_STANDARD) step->centre = (real)(sum_of(input, 0, 0, 0) / input->length);
    if (kind <= LEVEL_MIN_MAX) return octaves_of(size_of(kind == LEVEL_PEAK ? peak : span.high - step->centre));
    if (span.low == step->centre && span.high == step->centre) return SILENT;
    if (kind == LEVEL_L1) return octaves_of_sum(sum_of(input, 0, 0, 1));
    bits = bit_length((size_of(span.low - step->centre) | size_of(span.high - step->centre)) >> 15);
    return bits * OCTAVE +
           (octaves_of_sum(sum_of(input, step->centre, bits, 2)) - (kind == LEVEL_L2 ? 0 : octaves_of_sum(input->length))) / 2;
}

static void read_level(wave *self, int64_t index, int32_t count, real *out) {
    const level_wave *step = (const level_wave *)self;
    self->input->read(self->input, index, count, out);
    if (!step->centre && !step->inverted) return;
    for (int32_t i = 0; i < count; i++) out[i] = step->inverted ? step->centre - out[i] : out[i] - step->centre;
}

/* `level` is in octaves. `bottom` is a share of the level, for LEVEL_MIN_MAX. */
static wave *normalize(level_wave *self, wave *input, measure kind, int32_t level, weight bottom, int32_t *gain) {
    int32_t size;
    *self = (level_wave){{read_level, input, input->length, input->length, input->rate}, 0, 0};
    size = measure_level(self, input, kind);
    if (size == SILENT && kind == LEVEL_MIN_MAX) size = 23 * OCTAVE;
    if (size != SILENT) *gain = level - size;
    if (bottom) self->centre -= times(shifted(mantissa_of(size), (size >> 16) - 24), bottom);
    return &self->base;
}
