/* Single precision. Helium takes four values at a time through the same operations in the same order as any other CPU. */

typedef float real, weight, twiddle;

INLINE real times(real value, weight factor) { return value * factor; }

#if FITS_VECTORS && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#include <arm_mve.h>
#define LANES 4
typedef float32x4_t lanes;
INLINE lanes get(const real *from) { return vld1q_f32(from); }
INLINE void put(real *to, lanes values) { vst1q_f32(to, values); }
INLINE lanes get_backwards(const real *from) { return vldrwq_gather_shifted_offset_f32(from - 3, vddupq_n_u32(3, 1)); }
INLINE void put_backwards(real *to, lanes values) { vstrwq_scatter_shifted_offset_f32(to - 3, vddupq_n_u32(3, 1), values); }
INLINE lanes plus(lanes a, lanes b) { return vaddq_f32(a, b); }
INLINE lanes minus(lanes a, lanes b) { return vsubq_f32(a, b); }
INLINE lanes product(lanes a, lanes b) { return vmulq_f32(a, b); }
INLINE lanes turned(lanes values, twiddle factor) { return vmulq_n_f32(values, factor); }
#else
#define LANES 1
typedef float lanes;
INLINE lanes get(const real *from) { return *from; }
INLINE void put(real *to, lanes value) { *to = value; }
INLINE lanes get_backwards(const real *from) { return *from; }
INLINE void put_backwards(real *to, lanes value) { *to = value; }
INLINE lanes plus(lanes a, lanes b) { return a + b; }
INLINE lanes minus(lanes a, lanes b) { return a - b; }
INLINE lanes product(lanes a, lanes b) { return a * b; }
INLINE lanes turned(lanes value, twiddle factor) { return value * factor; }
#endif

/* For the loops over every sample, where a taken branch would cost as much as the work. */
#if LANES == 1 && defined(__GNUC__) && __GNUC__ >= 8 && defined(__ARM_FP) && !defined(__OPTIMIZE_SIZE__)
#define UNROLLED _Pragma("GCC unroll 4")
#else
#define UNROLLED
#endif

INLINE lanes halved(lanes values) { return turned(values, 0.5f); }

/* In four partial sums, which is the order of a vector's. */
INLINE real dot(const real *values, const weight *weights, int32_t count) {
    const real *const end = values + count, *const fours = values + (count & ~3);
    real sum = 0.0f;
    if (values != fours) {
#if LANES > 1
        lanes sums = product(get(values), get(weights));
        for (values += 4, weights += 4; values != fours; values += 4, weights += 4) {
            sums = plus(sums, product(get(values), get(weights)));
        }
        sum = (vgetq_lane_f32(sums, 0) + vgetq_lane_f32(sums, 1)) + (vgetq_lane_f32(sums, 2) + vgetq_lane_f32(sums, 3));
#else
        real a = values[0] * weights[0], b = values[1] * weights[1], c = values[2] * weights[2], d = values[3] * weights[3];
        for (values += 4, weights += 4; values != fours; values += 4, weights += 4) {
            a += values[0] * weights[0];
            b += values[1] * weights[1];
            c += values[2] * weights[2];
            d += values[3] * weights[3];
        }
        sum = (a + b) + (c + d);
#endif
    }
    while (values != end) sum += *values++ * *weights++;
    return sum;
}

/* The FPU's own instruction spares the library's call, and its errno. */
INLINE float square_root(float value) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
    __asm__("vsqrt.f32 %0, %0" : "+t"(value));
    return value;
#else
    return sqrtf(value);
#endif
}

/* Samples from 16-bit ones, and from floats. */
INLINE void from_pcm(const int16_t *pcm, int32_t count, real *out) {
    const real *const end = out + count;
#if LANES > 1
    for (const real *const whole = out + (count & ~3); out != whole; pcm += 4, out += 4) {
        put(out, turned(vcvtq_f32_s32(vldrhq_s32(pcm)), SAMPLE_SCALE / 32768.0f));
    }
#endif
    UNROLLED while (out != end) *out++ = (float)*pcm++ * (SAMPLE_SCALE / 32768.0f);
}

INLINE real from_float(float sample) { return sample * SAMPLE_SCALE; }
