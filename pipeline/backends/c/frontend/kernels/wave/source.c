/* Waveforms are computed on demand: each step asks the one before it for a block, and changes that in place. */

typedef struct wave wave;
struct wave {
    void (*read)(wave *self, int64_t index, int32_t count, real *out); /* One or more samples, all within the length. */
    wave *input;
    int64_t length;
    int64_t settled; /* In a stream, the samples below this index are final, whatever is pushed later. */
    uint32_t rate;
};

enum { READ_BLOCK = 96 }; /* For a step that needs a buffer of its own, on the stack. */

INLINE real sample_at(wave *signal, int64_t index) {
    real value;
    signal->read(signal, index, 1, &value);
    return value;
}

/* Reads READ_BLOCK samples, or those that are left, and returns their number. */
static UNUSED int32_t read_block(wave *signal, int64_t index, real *block) {
    const int32_t count = signal->length - index < READ_BLOCK ? (int32_t)(signal->length - index) : READ_BLOCK;
    signal->read(signal, index, count, block);
    return count;
}

/* The caller's samples: floats, or a ring of 16-bit ones whose sample `first` lies at `start`. */
typedef struct {
    wave base;
    const void *samples;
    int64_t first;
    size_t start, capacity;
} source_wave;

static void read_floats(wave *self, int64_t index, int32_t count, real *out) {
    const float *samples = (const float *)((const source_wave *)self)->samples + index;
    for (int32_t i = 0; i < count; i++) out[i] = from_float(samples[i]);
}

static void read_pcm(wave *self, int64_t index, int32_t count, real *out) {
    const source_wave *source = (const source_wave *)self;
    size_t place = source->start + (size_t)(index - source->first);
    while (count) {
        int32_t run = count;
        if (place >= source->capacity) place -= source->capacity;
        if ((size_t)run > source->capacity - place) run = (int32_t)(source->capacity - place);
        from_pcm((const int16_t *)source->samples + place, run, out);
        place += (size_t)run;
        out += run;
        count -= run;
    }
}

INLINE source_wave float_source(const float *samples, size_t count, uint32_t rate) {
    return (source_wave){{read_floats, NULL, (int64_t)count, (int64_t)count, rate}, samples, 0, 0, count};
}

INLINE source_wave pcm_source(const int16_t *pcm, size_t count, uint32_t rate) {
    return (source_wave){{read_pcm, NULL, (int64_t)count, (int64_t)count, rate}, pcm, 0, 0, count};
}
