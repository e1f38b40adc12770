/* The kernels' contracts. This header is private to the export.
 *
 * Integer tensors are unsigned, of 8 or 16 bits, with channels last. A kernel may read, but never uses, up to 64
 * bytes past a tensor (the arena ends in that much slack) and Q_SLACK elements past a constant.
 * Every instruction set gives the same integers. Define Q_PORTABLE to build plain C whatever the target. */
#ifndef Q_KERNELS_H
#define Q_KERNELS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "q_config.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The packed weights need a little-endian processor."
#endif

/* The families of microcontroller kernels, in q_tiles.h. Q_TILES is the one that is built: the one that the weights
 * were packed for, if the target can run it. Otherwise it is 0, and the general kernels read their own weights. */
#define Q_PLAIN_TILES 1
#define Q_DSP_TILES 2
#define Q_HELIUM_TILES 3

#if defined(Q_PORTABLE)
#elif defined(__AVX512VNNI__) && defined(__AVX512BW__) && !defined(Q_NO_AVX512)
#define Q_AVX512 1
#define Q_TARGET "avx512-vnni"
#elif defined(__AVX2__)
#define Q_AVX2 1
#define Q_TARGET "avx2"
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define Q_NEON 1
#define Q_TARGET "neon-dotprod"
#elif defined(__aarch64__) && defined(__ARM_NEON)
#define Q_NEON 1
#define Q_TARGET "neon"
#elif defined(__ARM_FEATURE_MVE) && defined(__GNUC__) && Q_PACKED_FOR == Q_HELIUM_TILES
#define Q_HELIUM 1
#define Q_TILES Q_HELIUM_TILES
#define Q_TARGET "helium"
#elif defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
#define Q_DSP 1
#if defined(__thumb2__) && Q_PACKED_FOR == Q_DSP_TILES
#define Q_TILES Q_DSP_TILES
#define Q_TARGET "arm-dsp-tiles"
#elif Q_PACKED_FOR != Q_PLAIN_TILES
#define Q_TARGET "arm-dsp"
#endif
#endif

#if !defined(Q_TARGET) && Q_PACKED_FOR == Q_PLAIN_TILES
#define Q_TILES Q_PLAIN_TILES
#define Q_TARGET "portable-tiles"
#elif !defined(Q_TARGET)
#define Q_TARGET "portable"
#endif

#ifdef Q_TILES
#define Q_EITHER(tiled, general) tiled
#else
#define Q_TILES 0
#define Q_EITHER(tiled, general) general
#endif

#if defined(__thumb__) && !defined(__thumb2__)
#define Q_THUMB1 1
#endif

#if (defined(__arm__) && !defined(__ARM_FP) && !defined(Q_HELIUM)) || (defined(__riscv) && !defined(__riscv_flen))
#define Q_NO_FPU 1
#endif

/* Where a word must be aligned, a memcpy of one is a call, and no longer a load. */
#if defined(__GNUC__) && (defined(__riscv) || (defined(__arm__) && !defined(__ARM_FEATURE_UNALIGNED)))
#define Q_STRICT_ALIGNMENT 1
#endif

#if defined(Q_AVX512) || defined(Q_AVX2) || defined(Q_NEON)
#define Q_SLACK 64
#elif defined(Q_HELIUM)
#define Q_SLACK 16
#else
#define Q_SLACK 4
#endif

/* NEON multiplies signed by signed bytes, so convolutions subtract 128 from their input and use a bias to match. */
#ifdef Q_NEON
#define Q_INPUT_FLIP 0x80
#else
#define Q_INPUT_FLIP 0
#endif

#if defined(__GNUC__) && Q_SLACK == 64
#define Q_ALIGNED __attribute__((aligned(64)))
#elif defined(__GNUC__)
#define Q_ALIGNED __attribute__((aligned(4)))
#else
#define Q_ALIGNED
#endif

/* Without optimization, or under the sanitizers, inlining and unrolling only multiply the stack and the build time. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define Q_TUNED 1
#endif

#ifdef Q_TUNED
#define Q_INLINE static inline __attribute__((always_inline))
#else
#define Q_INLINE static inline
#endif

#if defined(__GNUC__)
#define Q_UNUSED __attribute__((unused))
#define Q_OUT_OF_LINE static __attribute__((noinline, unused))
#define Q_ASSEMBLY static __attribute__((naked, noinline, unused, no_instrument_function))
#else
#define Q_OUT_OF_LINE static
#endif

/* Tiles of sums live in registers only if the loops over them are unrolled. */
#if defined(Q_TUNED) && defined(__clang__)
#define Q_UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#elif defined(Q_TUNED) && __GNUC__ >= 8
#define Q_UNROLL _Pragma("GCC unroll 16")
#else
#define Q_UNROLL
#endif

/* Stops the compiler from loading a whole step's operands first, and then running out of registers. */
#if defined(Q_TUNED) && defined(__arm__)
#define Q_KEEP_ORDER(value) __asm__ volatile("" : "+r"(value))
#else
#define Q_KEEP_ORDER(value) (void)0
#endif

#define Q_MIN(a, b) ((a) < (b) ? (a) : (b))
#define Q_MAX(a, b) ((a) > (b) ? (a) : (b))

/* An element's type, whose value is its size. */
enum { Q_U8 = 1, Q_U16 = 2, Q_FLOAT = 4 };

/* How sums become a tensor.
 *   fixed point:    clamp(zero_point + ((sum * 2^left_shift * factor + 2^(shift - 1)) >> shift), low, high)
 *   floating point: clamp(zero_point + round_half_even(sum * factor), low, high)
 *   to Q_FLOAT:     sum * factor */
typedef struct {
    const void *factors; /* int32_t for fixed point, else float. */
    int32_t type, shift, left_shift, zero_point, low, high;
    int32_t quick; /* Shifted sums fit 32 bits, and shift is 33 to 50. Outside q_tiles.h, all values have 8 bits too. */
} q_requantize;

/* A window sliding over `images` images of height x width x channels. Padding and overhang are left out. */
typedef struct {
    int32_t type, images, height, width, channels, out_height, out_width;
    int32_t kernel_y, kernel_x, stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
} q_window;

/* How the microcontroller kernels walk a convolution. */
typedef struct {
    int32_t pixels, block;          /* The pixels and channels that are summed together. */
    int32_t steps, chunk;           /* In a window, and in one 32-bit sum. A depthwise layer's step is a tap. */
    int32_t run;                    /* The bytes that each tap offset stands for. */
    int32_t flip;                   /* The bits to flip in a band's 16-bit values. */
    int32_t four_bits;
    int32_t group_outputs, group_input_bytes, group_weight_bytes;
    int32_t sums, totals, unpacked; /* Places in the work area, which starts with the patches. */
} q_tiling;

/* A convolution or matrix product. It copies a band of padded input rows to scratch, computes `band_rows` rows of
 * output from there, and moves on. The output may start where the input does if it never catches up with it. */
typedef struct {
    int32_t type, images, height, width, channels, zero_point;
    int32_t out_height, out_width, out_channels, groups;
    int32_t extent_y, stride_y, stride_x, pad_top, pad_left, padded_width;
    int32_t band_rows, band_bytes; /* A 16-bit input takes two bands: low bytes, then high bytes. */
    int32_t taps;                  /* Depthwise: one input each. Otherwise: four neighbouring inputs each. */
    const int32_t *tap_offsets;    /* From a window's first byte in the band. */
    const void *weights;           /* Depthwise: [tap][channel]. Otherwise: [group][16 channels][tap][channel][4]. */
    const void *bias;              /* With the zero point's share. int32_t where requantize.quick, else int64_t. */
    int32_t large_weights;         /* Whether two neighbouring products can pass 16 bits. */
    int32_t paired_taps;           /* Whether every even tap and the next read eight neighbouring inputs. */
    q_requantize requantize;
    const q_window *pool;          /* A max pool applied to each band, or NULL. Its windows share no rows. */
#if Q_TILES                        /* There is one band, of whole values. If band_bytes is 0, the input serves as it. */
    const q_tiling *tiling;
    int32_t work;                  /* Where the work area starts in scratch. */
#endif
} q_conv_layer;

/* The output pixels of one band: where the first window starts, and the steps to the others. */
typedef struct {
    const uint8_t *input;
    uint8_t *output, *work;
    int32_t rows, columns, row_step, column_step;
} q_band;

typedef void q_band_kernel(const q_conv_layer *layer, const q_band *band);

q_band_kernel q_dense, q_dense_wide, q_depthwise, q_depthwise_wide;
q_band_kernel q_tiled_dense, q_folded_dense, q_tiled_depthwise, q_sliding_depthwise;

void q_conv(const q_conv_layer *layer, q_band_kernel *kernel, const void *input, void *output, void *scratch);

void q_max_pool(const q_window *window, const void *input, void *output);

typedef struct {
    q_window window;
    int32_t zero_point;
    const uint16_t *factor_indices; /* For each output pixel; NULL where all share one divisor. */
    q_requantize requantize;
} q_average_layer;

void q_average_pool(const q_average_layer *layer, const void *input, void *output);

/* `a` and the output are [row][column]; `b` is read at row * b_row_step + column * b_column_step. */
typedef struct {
    int32_t rows, columns, b_row_step, b_column_step;
} q_broadcast;

/* The sum is (a - a_zero) * a_weight + (b - b_zero) * b_weight, or (a - a_zero) * (b - b_zero) for a product. */
typedef struct {
    q_broadcast shape;
    int32_t product, a_type, a_zero, a_weight, b_type, b_zero, b_weight;
    q_requantize requantize;
} q_combine_layer;

void q_combine(const q_combine_layer *layer, const void *a, const void *b, void *output);

/* With x = input - zero_point, the sum is bias + x * clamp(x * slope + offset, 0, limit): a straight line where
 * the slope is 0, else a hard-swish. Bias, slope and factor are by channel, or single where `channels` is 1. */
typedef struct {
    int32_t type, pixels, channels, zero_point, offset, limit;
    const int32_t *bias, *slopes;
    q_requantize requantize;
} q_gate_layer;

void q_gate(const q_gate_layer *layer, const void *input, void *output);

/* A table for each channel, with an entry every 2^shift steps and straight lines between entries. */
typedef struct {
    int32_t type, out_type, pixels, channels, entries, shift;
    const void *tables;
} q_table_layer;

void q_table(const q_table_layer *layer, const void *input, void *output);

/* Nested loops that copy elements of `type` bytes. Steps count elements, and the last loop is the innermost. */
typedef struct {
    int32_t type, loops;
    const int32_t *counts, *input_steps, *output_steps;
} q_copy_layer;

void q_copy(const q_copy_layer *layer, const void *input, void *output);

/* Between floats and quantized values. NaN becomes the lowest. */
typedef struct {
    int32_t type, count, zero_point;
    float scale;
    int32_t coarse_low, coarse_high; /* q_split only: it writes each value's coarse part, then its residual's. */
    float gain;
} q_convert_layer;

void q_quantize(const q_convert_layer *layer, const void *input, void *output);
void q_split(const q_convert_layer *layer, const void *input, void *output);
void q_dequantize(const q_convert_layer *layer, const void *input, void *output);
void q_flip_sign(const q_convert_layer *layer, const void *input, void *output);

/* Float steps, for before the first integer tensor and after the last. They use only IEEE arithmetic. */
enum { Q_ADD, Q_SUB, Q_MUL, Q_DIV, Q_MAXIMUM, Q_MINIMUM, Q_LESS, Q_LESS_EQUAL, Q_EQUAL, Q_MASK };
enum { Q_EXP = 16, Q_LOG, Q_SQRT, Q_SIGMOID, Q_TANH, Q_RINT };

typedef struct {
    q_broadcast shape;
    int32_t function;
} q_float_layer;

float q_float_function(int32_t function, float x);
void q_float_binary(const q_float_layer *layer, const void *a, const void *b, void *output);
void q_float_unary(const q_float_layer *layer, const void *input, void *output);
void q_float_reduce(const q_float_layer *layer, const void *input, void *output); /* Each row to one value. */
void q_softmax(const q_float_layer *layer, const void *input, void *output);      /* Along each row. */

/* Writes one sum of any size as element `index` of `output`, with factor number `channel`. */
void q_finish(const q_requantize *requantize, int32_t channel, int64_t sum, void *output, int32_t index);

/* The arena has no declared type or alignment, so values pass through memcpy. It compiles to a plain load or store.
 * `unknown` is aligned as the side that may not be. */
Q_INLINE void q_move(void *to, const void *from, size_t size, const void *unknown)
{
#ifdef Q_STRICT_ALIGNMENT
    size_t i;
    if (!((uintptr_t)unknown & (size - 1))) {
        if (size == 2) __builtin_memcpy(__builtin_assume_aligned(to, 2), __builtin_assume_aligned(from, 2), 2);
        else __builtin_memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(from, 4), 4);
        return;
    }
    for (i = 0; i < size; ++i) ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
#elif defined(__GNUC__) /* Firmware is often built with -ffreestanding or -fno-builtin. */
    (void)unknown, __builtin_memcpy(to, from, size);
#else
    (void)unknown, memcpy(to, from, size);
#endif
}

Q_INLINE int32_t q_read(const void *quantized, int32_t type, int32_t index)
{
    const uint8_t *at = (const uint8_t *)quantized + 2 * index;
    uint16_t wide;
    if (type == Q_U8) return ((const uint8_t *)quantized)[index];
#ifdef Q_STRICT_ALIGNMENT
    wide = (uint16_t)(at[0] | at[1] << 8);
#else
    q_move(&wide, at, 2, at);
#endif
    return wide;
}

Q_INLINE void q_write(void *quantized, int32_t type, int32_t index, int32_t value)
{
    const uint16_t wide = (uint16_t)value;
    if (type == Q_U8) ((uint8_t *)quantized)[index] = (uint8_t)value;
    else q_move((uint8_t *)quantized + 2 * index, &wide, 2, quantized);
}

Q_INLINE float q_read_float(const void *values, int32_t index)
{
    float value;
    q_move(&value, (const uint8_t *)values + 4 * index, 4, values);
    return value;
}

Q_INLINE void q_write_float(void *values, int32_t index, float value)
{
    q_move((uint8_t *)values + 4 * index, &value, 4, values);
}

Q_INLINE int32_t q_wrapped_sum(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

/* The high word of a * b, plus `addend`. */
Q_INLINE int32_t q_high_product(int32_t a, int32_t b, int32_t addend)
{
#if defined(Q_DSP) || defined(Q_HELIUM)
    __asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(addend));
    return a;
#elif defined(Q_THUMB1) /* It has no long multiplication, and the library's is of 64 bits by 64. */
    const int32_t a_low = a & 0xFFFF, b_low = b & 0xFFFF;
    const int32_t middle = (a >> 16) * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    return (a >> 16) * (b >> 16) + (middle >> 16) + ((a_low * (b >> 16) + (middle & 0xFFFF)) >> 16) + addend;
#else
    return (int32_t)(((int64_t)a * b) >> 32) + addend;
#endif
}

/* Clamps to the whole range of a type, which must be a constant. */
Q_INLINE int32_t q_saturate(int32_t value, int32_t type)
{
#if defined(__ARM_FEATURE_SAT) && defined(__GNUC__) && defined(__arm__)
    if (type == Q_U8) __asm__("usat %0, #8, %1" : "=r"(value) : "r"(value));
    else __asm__("usat %0, #16, %1" : "=r"(value) : "r"(value));
    return value;
#else
    return (uint32_t)value >> 8 * type ? ~value >> 31 & ((1 << 8 * type) - 1) : value;
#endif
}

Q_INLINE float q_clamp_float(float value, float low, float high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

/* Rounds half to even for |value| < 2^22: adding 1.5 * 2^23 leaves the integer in the low bits. */
Q_INLINE int32_t q_round_float(float value)
{
    const float shifted = value + 12582912.0f;
    int32_t bits;
    q_move(&bits, &shifted, 4, NULL);
    return bits - 0x4B400000;
}

#endif
