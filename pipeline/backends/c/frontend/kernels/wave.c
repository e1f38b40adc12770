/* Waveforms are computed on demand: each step asks the one before it for samples, so none needs a buffer. */

typedef struct wave wave;
struct wave {
    float (*at)(wave *self, int64_t index); /* For 0 <= index < length. */
    wave *input;
    int64_t length;
    int64_t settled; /* In a stream, the samples below this index are final, whatever is pushed later. */
    uint32_t rate;
};

/* The caller's samples: floats, or a ring of 16-bit ones whose sample `first` lies at `start`. */
typedef struct {
    wave base;
    const float *floats;
    const int16_t *pcm;
    int64_t first;
    size_t start, capacity;
    float scale;
} source_wave;

static float float_at(wave *self, int64_t index) {
    const source_wave *source = (const source_wave *)self;
    return source->floats[index] * source->scale;
}

static float pcm_at(wave *self, int64_t index) {
    const source_wave *source = (const source_wave *)self;
    const size_t place = source->start + (size_t)(index - source->first);
    return (float)source->pcm[place < source->capacity ? place : place - source->capacity] * source->scale;
}

static source_wave float_source(const float *floats, size_t count, uint32_t rate, float scale) {
    const wave base = {float_at, NULL, (int64_t)count, (int64_t)count, rate};
    return (source_wave){base, floats, NULL, 0, 0, count, scale};
}

static source_wave pcm_source(const int16_t *pcm, size_t count, uint32_t rate, float scale) {
    source_wave source = float_source(NULL, count, rate, scale / 32768.0f);
    source.base.at = pcm_at;
    source.pcm = pcm;
    return source;
}
