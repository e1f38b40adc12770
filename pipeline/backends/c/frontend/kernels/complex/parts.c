/* Where a frame holds its complex numbers: the real part of bin k at k * step, and the imaginary one `gap` after it. */

typedef struct {
    int32_t step, gap;
} parts;
