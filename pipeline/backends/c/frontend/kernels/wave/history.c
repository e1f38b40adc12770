/* A stream's latest samples, in a ring whose next one goes to `head`. */

static void remember(int16_t *ring, size_t capacity, uint32_t *head, const int16_t *pcm, size_t count) {
    while (count) {
        const size_t run = count < capacity - *head ? count : capacity - *head;
        memcpy(ring + *head, pcm, run * sizeof *pcm);
        *head = *head + run < capacity ? *head + (uint32_t)run : 0;
        pcm += run;
        count -= run;
    }
}

/* The last samples of the `received`, as a clip of their own. */
static source_wave recalled(const int16_t *ring, size_t capacity, uint32_t head, int64_t received, uint32_t rate) {
    const int full = received >= (int64_t)capacity;
    source_wave source = pcm_source(ring, full ? capacity : (size_t)received, rate);
    source.start = full ? head : 0;
    return source;
}
