/* Frame t holds the `length` samples from t * hop + offset on. It exists if `span` samples fit in the padded clip. */

typedef struct {
    int32_t length, hop, span, padding, offset;
    border outside;
    int pad_end;
} framing;

static int64_t frame_count(const framing *frames, const wave *signal) {
    const int64_t spare = signal->length + 2 * frames->padding - frames->span;
    if (frames->pad_end) return (signal->length + frames->hop - 1) / frames->hop;
    return spare < 0 ? 0 : 1 + spare / frames->hop;
}

static void cut_frame(const framing *frames, wave *signal, int64_t frame, float *out) {
    const int64_t start = frame * frames->hop + frames->offset;
    for (int32_t i = 0; i < frames->length; i++) out[i] = extended_at(signal, start + i, frames->outside, 0.0f);
}
