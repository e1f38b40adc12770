/* Fixed point, with the same integers on every CPU. A sample has 23 fractional bits and a feature has POINT of them.
 * Gains and spectra are held as octaves, their logarithms to base 2, with 16 fractional bits. */

typedef int32_t real;
typedef int32_t weight;  /* With 24 fractional bits. */
typedef int32_t twiddle; /* With 15, in -1..1. */

enum { OCTAVE = 1 << 16, SILENT = -1024 * OCTAVE };

#if defined(__thumb__) && !defined(__thumb2__) /* No multiplication gives 64 bits, so these work on halves. */
static real times(real value, weight factor) {
    const int32_t high = value >> 16, low = value & 0xFFFF, upper = factor >> 16, lower = factor & 0xFFFF;
    const int32_t first = high * lower + (int32_t)((uint32_t)low * (uint32_t)lower >> 16);
    const int32_t second = low * upper + (first & 0xFFFF);
    return (real)((uint32_t)(high * upper + (first >> 16)) << 8) + (second >> 8);
}

INLINE real turned(real value, twiddle factor) { return (value >> 15) * factor + ((value & 0x7FFF) * factor >> 15); }
#else
INLINE real times(real value, weight factor) { return (real)((int64_t)value * factor >> 24); }
INLINE real turned(real value, twiddle factor) { return (real)((int64_t)value * factor >> 15); }
#endif

#define LANES 1
#define UNROLLED
typedef int32_t lanes;
INLINE lanes get(const real *from) { return *from; }
INLINE void put(real *to, lanes value) { *to = value; }
INLINE lanes get_backwards(const real *from) { return *from; }
INLINE void put_backwards(real *to, lanes value) { *to = value; }
INLINE lanes plus(lanes a, lanes b) { return a + b; }
INLINE lanes minus(lanes a, lanes b) { return a - b; }
INLINE lanes product(lanes value, twiddle factor) { return turned(value, factor); }
INLINE lanes halved(lanes value) { return value >> 1; }

INLINE real dot(const real *values, const weight *weights, int32_t count) {
    real sum = 0;
    for (int32_t i = 0; i < count; i++) sum += times(values[i], weights[i]);
    return sum;
}

INLINE uint32_t size_of(int32_t value) { return value < 0 ? 0u - (uint32_t)value : (uint32_t)value; }

INLINE int32_t bit_length(uint32_t value) {
    int32_t bits = 0;
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    if (value) bits = 32 - __builtin_clz(value);
#else
    if (value >> 16) value >>= 16, bits = 16;
    if (value >> 8) value >>= 8, bits += 8;
    if (value >> 4) value >>= 4, bits += 4;
    if (value >> 2) value >>= 2, bits += 2;
    bits += value > 1 ? 2 : (int32_t)value;
#endif
    return bits;
}

/* Times 2 to the power of `bits`. */
INLINE int32_t shifted(int32_t value, int32_t bits) { return bits < 0 ? value >> -bits : (int32_t)((uint32_t)value << bits); }

/* Samples from 16-bit ones, and from floats, which are clipped at full scale. */
INLINE void from_pcm(const int16_t *pcm, int32_t count, real *out) {
    for (const real *const end = out + count; out != end;) *out++ = *pcm++ * 256;
}

INLINE real from_float(float sample) { return (real)((sample > 1.0f ? 1.0f : sample > -1.0f ? sample : -1.0f) * 8388608.0f); }
