/* The contracts of the kernels for recurrent layers, attention, normalization, look-ups and layers kept in float.
 * They are plain C but for two dot products, and none reads past its operands. */
#ifndef Q_OPERATORS_H
#define Q_OPERATORS_H

#include "q_kernels.h"

#if !defined(Q_PORTABLE) && defined(__ARM_FEATURE_MVE)
#define Q_DOT_HELIUM 1
#elif !defined(Q_PORTABLE) && defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__aarch64__)
#define Q_DOT_DSP 1
#endif

/* Gates are in ONNX's order. A GRU's: update, reset, candidate. An LSTM's: input, output, forget, candidate. */
enum { Q_RNN, Q_GRU, Q_GRU_LINEAR_BEFORE_RESET, Q_LSTM };

/* A forward layer, from [step][sequence][input] and initial states of [sequence][unit] to [step][sequence][unit]. */
typedef struct {
    int32_t cell, steps, sequences, inputs, units;
} q_recurrence;

/* Rows of weights whose sums become pre-activations in Q16: ((sum + offset) * factor >> shift) + bias. */
typedef struct {
    const void *weights;
    const int64_t *offsets;
    const int32_t *factors, *bias;
    int32_t columns, shift;
} q_projection;

/* The state has 16 bits, with zero at 32768 and one at 32768 + 2^(15 - headroom). An LSTM's cells arrive as floats and
 * are held in Q16, as two further steps of the output: the whole parts plus 32768, then the fractions.
 * `table` is (sigmoid(i / 32) - 1/2) * 2^16 for i from 0 to 512. Scratch holds inputs + 2 * units 16-bit words. */
typedef struct {
    q_recurrence shape;
    int32_t type, headroom;
    q_projection input, recurrent;
} q_recurrent_layer;

void q_recurrent(const q_recurrent_layer *layer, const void *input, const void *initial, const void *cells,
                 const uint16_t *table, void *output, void *scratch);

/* Rows of float weights, or with `scales`, of int8 ones. A row gives sum * scale + bias. */
typedef struct {
    const void *weights;
    const float *scales, *bias;
} q_float_rows;

/* Q_SIGMOID, Q_TANH, or with Q_MUL, clamp(x * slope + offset, low, high). */
typedef struct {
    int32_t function;
    float slope, offset, low, high;
} q_activation;

/* In floats. An LSTM's cells are one further step of the output. Scratch holds `units` floats. */
typedef struct {
    q_recurrence shape;
    q_float_rows input, recurrent;
    q_activation gate, candidate, result;
    const float *peepholes; /* Input, output, forget; or NULL. */
    int32_t coupled;        /* Whether the forget gate is one less the input gate. */
    float clip;             /* On every gate's pre-activation. */
} q_float_recurrent_layer;

void q_float_recurrent(const q_float_recurrent_layer *layer, const void *input, const void *initial, const void *cells,
                       void *output, void *scratch);

/* A convolution of floats with channels last. Weights are [channel out][row][column][channel of its group], as floats
 * or, with `scales`, int8. Each sum runs in that order, and is then scaled and biased. */
typedef struct {
    q_window window;
    int32_t out_channels, groups;
    const float *scales, *bias;
} q_float_conv_layer;

void q_float_conv(const q_float_conv_layer *layer, const void *input, const void *weights, void *output);

/* From [matrix][row][depth] and [matrix][column][depth] to [matrix][row][column]. */
typedef struct {
    int32_t matrices, rows, columns, depth, a_type, a_zero, b_type, b_zero;
    q_requantize requantize;
} q_product_layer;

void q_product(const q_product_layer *layer, const void *a, const void *b, void *output);

/* A value `below` steps under its row's peak weighs 2^-t, where t = below * factor >> shift in Q16. Shares are in Q24.
 * The output may be the input if it is no wider. */
typedef struct {
    int32_t type, rows, columns, factor, shift;
    const int32_t *powers; /* 2^(-i / 64) in Q22, for i from 0 to 64. */
    q_requantize requantize;
} q_softmax_layer;

void q_integer_softmax(const q_softmax_layer *layer, const void *input, void *output);

/* With d a value's distance from its row's mean, or from the zero point, in 16ths of a step, the sum is
 * (d / sqrt(epsilon + the row's squares of d)) in Q24 * gain + bias. Each of the `count` gains and biases serves `run`
 * values in turn. The output may be the input if it is no wider. */
typedef struct {
    int32_t type, rows, columns, centred, zero_point, count, run;
    const int32_t *gains;
    const int64_t *bias, *epsilon;
    q_requantize requantize;
} q_normalize_layer;

void q_normalize(const q_normalize_layer *layer, const void *input, void *output);

/* For each output position along an axis, `taps` input positions and their weights in Q14. */
typedef struct {
    int32_t size, taps;
    const uint16_t *positions;
    const int16_t *weights;
} q_resampling;

/* Interpolates images with channels last. */
typedef struct {
    int32_t type, images, height, width, channels, zero_point;
    q_resampling y, x;
    q_requantize requantize;
} q_resample_layer;

void q_resample(const q_resample_layer *layer, const void *input, void *output);

/* From [block][length] to [block][count] items of `item_bytes`. A negative index counts from the end, and one that is
 * out of range takes the nearest item. */
typedef struct {
    int32_t blocks, length, count, item_bytes, index_type, index_zero;
} q_gather_layer;

void q_gather(const q_gather_layer *layer, const void *input, const void *indices, void *output);

/* Each row's largest or smallest value, or with `index` its position as a float: the first or `last` of equals. */
typedef struct {
    int32_t type, rows, columns, smallest, last, index;
} q_extreme_layer;

void q_extreme(const q_extreme_layer *layer, const void *input, void *output);

/* With x = input - zero_point, the sum is bias + x * (x < 0 ? below : above), by channel. The output may be the input. */
typedef struct {
    int32_t type, pixels, channels, zero_point;
    const int32_t *below, *above;
    const int64_t *bias;
    q_requantize requantize;
} q_leaky_layer;

void q_leaky(const q_leaky_layer *layer, const void *input, void *output);

Q_INLINE int64_t q_round_shift(int64_t value, int32_t bits) { return (value + ((int64_t)1 << bits >> 1)) >> bits; }

#endif
