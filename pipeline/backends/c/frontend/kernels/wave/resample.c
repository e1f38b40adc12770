/* Band-limited resampling between any two rates, with a windowed sinc. */

/* The sinc's right half: `reach` samples of the slower rate, with `density` values to each. */
typedef struct {
    const float *values;
    int32_t reach, density;
} sinc_table;

/* Frames overlap, and a sample costs hundreds of taps, so those from range[0] up to range[1] are kept. */
typedef struct {
    float *values;
    int64_t *range;
    uint32_t capacity; /* A power of two. */
} sample_cache;

typedef struct {
    wave base;
    const sinc_table *sinc;
    sample_cache cache;
    uint32_t faster; /* The higher of the two rates. */
    int64_t audible; /* The length rounded to nearest. A further, last sample is 0, as it was in calibration. */
} resample_wave;

static float sinc_entry(const sinc_table *sinc, int32_t place) { return sinc->values[place < 0 ? -place : place]; }

/* Cubic interpolation at place + t. */
static float sinc_between(const sinc_table *sinc, int32_t place, float t) {
    const float outer = sinc_entry(sinc, place + 2) * (t + 1.0f) - sinc_entry(sinc, place - 1) * (t - 2.0f);
    const float inner = sinc_entry(sinc, place) * (t - 1.0f) - sinc_entry(sinc, place + 1) * t;
    return outer * t * (t - 1.0f) * (1.0f / 6.0f) + inner * (t + 1.0f) * (t - 2.0f) * 0.5f;
}

/* Times are whole numbers of 1 / (input rate * output rate) seconds, so no error builds up in a long stream. */
static float filtered_at(const resample_wave *step, int64_t index) {
    wave *input = step->base.input;
    const sinc_table *sinc = step->sinc;
    const uint32_t rate = step->base.rate, faster = step->faster, stride = rate * (uint32_t)sinc->density;
    const int32_t edge = sinc->reach * sinc->density, whole_stride = (int32_t)(stride / faster);
    const int64_t earliest = index * input->rate - (int64_t)sinc->reach * faster;
    const float per_part = 1.0f / (float)faster;
    int64_t tap = earliest < 0 ? 0 : earliest / rate + 1;
    const int64_t lead = (tap * rate - earliest) * sinc->density;
    int32_t place = (int32_t)(lead / faster) - edge;
    uint32_t part = (uint32_t)(lead % faster);
    const uint32_t part_stride = stride % faster;
    float block[READ_BLOCK], sum = 0.0f;
    for (; place < edge && tap < input->length; tap += READ_BLOCK) {
        const int32_t count = read_block(input, tap, block);
        for (int32_t i = 0; i < count && place < edge; i++) {
            sum += block[i] * (part ? sinc_between(sinc, place, (float)part * per_part) : sinc_entry(sinc, place));
            place += whole_stride;
            part += part_stride;
            if (part >= faster) {
                part -= faster;
                place++;
            }
        }
    }
    return sum * (float)rate * per_part;
}

static float resample_at(wave *self, int64_t index) {
    const resample_wave *step = (const resample_wave *)self;
    int64_t *range = step->cache.range;
    float *kept = &step->cache.values[(uint32_t)index & (step->cache.capacity - 1)];
    if (index >= step->audible) return 0.0f;
    if (index >= self->settled) return filtered_at(step, index);
    if (index >= range[0] && index < range[1]) return *kept;
    if (index != range[1]) range[0] = index;
    range[1] = index + 1;
    if (range[1] - range[0] > step->cache.capacity) range[0]++;
    return *kept = filtered_at(step, index);
}

static void read_resampled(wave *self, int64_t index, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = resample_at(self, index + i);
}

static wave *resample(resample_wave *self, wave *input, uint32_t rate, const sinc_table *sinc, sample_cache cache) {
    const uint32_t from = input->rate, faster = from > rate ? from : rate;
    const int64_t duration = input->length * rate, known = input->settled * rate - (int64_t)sinc->reach * faster;
    if (from == rate) return input;
    self->base = (wave){read_resampled, input, (duration + from - 1) / from, known > 0 ? known / from : 0, rate};
    self->sinc = sinc;
    self->cache = cache;
    self->faster = faster;
    self->audible = (duration + from / 2) / from;
    return &self->base;
}
