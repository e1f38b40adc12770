/* Frame t holds the `length` samples from t * hop + offset on. There are (samples + reach) / hop frames. */

typedef struct {
    int32_t length, hop, offset, reach;
    border outside;
} framing;

INLINE int64_t frame_count(const framing *frames, const wave *signal) {
    return signal->length + frames->reach < 0 ? 0 : (signal->length + frames->reach) / frames->hop;
}

/* More than one at a time only where a frame is one sample. */
INLINE void cut_frames(const framing *frames, wave *signal, int64_t first, int32_t count, real *out) {
    read_extended(signal, first * frames->hop + frames->offset, count * frames->length, frames->outside, 0, out);
}
