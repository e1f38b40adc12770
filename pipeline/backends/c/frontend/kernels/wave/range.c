/* What a normalization measures, and a waveform's smallest and largest sample. */

typedef enum { LEVEL_PEAK, LEVEL_SIGNED_PEAK, LEVEL_MIN_MAX, LEVEL_RMS, LEVEL_STANDARD, LEVEL_L1, LEVEL_L2 } measure;

typedef struct {
    real low, high;
} range;

static range range_of(wave *input) {
    real block[READ_BLOCK], low = sample_at(input, 0), high = low;
    for (int64_t first = 0; first < input->length; first += READ_BLOCK) {
        const int32_t count = read_block(input, first, block);
        const real *at = block;
#if LANES > 1
        lanes lows = vdupq_n_f32(low), highs = vdupq_n_f32(high);
        for (; at != block + (count & ~3); at += 4) {
            const lanes values = get(at);
            lows = vminnmq_f32(lows, values);
            highs = vmaxnmq_f32(highs, values);
        }
        low = vminnmvq_f32(low, lows);
        high = vmaxnmvq_f32(high, highs);
#endif
        for (; at != block + count; at++) {
            if (*at < low) low = *at;
            if (*at > high) high = *at;
        }
    }
    return (range){low, high};
}
