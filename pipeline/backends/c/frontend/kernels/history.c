/* A stream's latest samples, in a ring whose next one goes to `head`. */

static void remember(int16_t *ring, size_t capacity, uint32_t *head, const int16_t *pcm, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ring[*head] = pcm[i];
        if (++*head == capacity) *head = 0;
    }
}

/* The last samples of the `received`, as a clip of their own. */
static source_wave recalled(const int16_t *ring, size_t capacity, uint32_t head, int64_t received, uint32_t rate,
                            float scale) {
    const int full = received >= (int64_t)capacity;
    source_wave source = pcm_source(ring, full ? capacity : (size_t)received, rate, scale);
    source.start = full ? head : 0;
    return source;
}
