/* Moves a history on by `count` new values, which end it. */

static void slide(float *history, int32_t size, const float *values, int32_t count) {
    memmove(history, history + count, (size_t)(size - count) * sizeof *history);
    memcpy(history + size - count, values, (size_t)count * sizeof *history);
}
