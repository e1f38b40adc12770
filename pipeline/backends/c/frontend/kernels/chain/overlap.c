/* Overlap-add. `sum` starts at the next frame's first sample. */

static void add_frame(float *sum, const float *frame, const float *weights, int32_t length) {
    for (int32_t i = 0; i < length; i++) sum[i] += weights ? frame[i] * weights[i] : frame[i];
}

/* Gives the `hop` samples that no later frame reaches. The first `early` of them lie before the stream's start. */
static void take_finished(float *sum, int32_t size, int32_t hop, int32_t early, float *out) {
    for (int32_t i = 0; i < hop; i++) out[i] = i < early ? 0.0f : sum[i];
    memmove(sum, sum + hop, (size_t)(size - hop) * sizeof *sum);
    memset(sum + size - hop, 0, (size_t)hop * sizeof *sum);
}
