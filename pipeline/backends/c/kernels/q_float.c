/* The float steps around the integer network. The functions are spelled out in IEEE arithmetic, so that they need
 * no maths library and give the same bits everywhere, provided that the compiler does not fuse multiplies into
 * adds (-ffp-contract=off, which GCC's -std=c99 implies). Each is within a few units in the last place. */
#include "q_kernels.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)
#define SMALLEST 1.17549435e-38f

static float from_bits(uint32_t bits) { return q_read_float(&bits, 0); }

static uint32_t to_bits(float value)
{
    uint32_t bits;
    q_write_float(&bits, 0, value);
    return bits;
}

/* exp(r) - 1 for |r| <= ln(2) / 2. */
static float small_expm1(float r)
{
    const float late_terms = 0.008333334f + r * (0.0013888889f + r * 0.0001984127f);
    return r + r * r * (0.5f + r * (0.16666667f + r * (0.041666668f + r * late_terms)));
}

static float exponential(float x)
{
    const float bounded = q_clamp_float(x, -87.0f, 88.0f);
    const int32_t power = q_round_float(q_clamp_float(bounded * 1.442695f, -126.0f, 127.0f));
    const float r = (bounded - (float)power * LN2_HIGH) - (float)power * LN2_LOW;
    return x < -87.0f ? 0.0f : (1.0f + small_expm1(r)) * from_bits((uint32_t)(power + 127) << 23);
}

static float logarithm(float x)
{
    /* x = m * 2^power with m between sqrt(1/2) and sqrt(2), and log(m) = 2 * atanh((m - 1) / (m + 1)). */
    const uint32_t bits = to_bits(x > SMALLEST ? x : SMALLEST) + (0x3F800000 - 0x3F3504F3);
    const float power = (float)((int32_t)(bits >> 23) - 127), m = from_bits((bits & 0x7FFFFF) + 0x3F3504F3);
    const float s = (m - 1.0f) / (m + 1.0f), z = s * s;
    const float series = s * (2.0f + z * (0.6666667f + z * (0.4f + z * (0.2857143f + z * 0.22222222f))));
    return (series + power * LN2_LOW) + power * LN2_HIGH;
}

static float square_root(float x)
{
    float root;
    int i;
    if (!(x > SMALLEST)) return 0.0f;
    root = from_bits((to_bits(x) >> 1) + 0x1FBD1DF5);
    for (i = 0; i < 3; ++i) root = 0.5f * (root + x / root);
    return root;
}

static float hyperbolic_tangent(float x)
{
    const float twice = q_clamp_float(x + x, -40.0f, 40.0f);
    const float grown = twice > -0.34f && twice < 0.34f ? small_expm1(twice) : exponential(twice) - 1.0f;
    return grown / (grown + 2.0f);
}

static float nearest_whole(float x)
{
    const float whole_from = 8388608.0f, magic = x < 0.0f ? -whole_from : whole_from;
    return x > -whole_from && x < whole_from ? from_bits(to_bits(x + magic)) - magic : x;
}

float q_float_function(int32_t function, float x)
{
    switch (function) {
    case Q_EXP: return exponential(x);
    case Q_LOG: return logarithm(x);
    case Q_RINT: return nearest_whole(x);
    case Q_SQRT: return square_root(x);
    case Q_SIGMOID: return 1.0f / (1.0f + exponential(-x));
    default: return hyperbolic_tangent(x);
    }
}

void q_float_unary(const q_float_layer *layer, const void *input, void *output)
{
    int32_t i;
    for (i = 0; i < layer->shape.columns; ++i) {
        q_write_float(output, i, q_float_function(layer->function, q_read_float(input, i)));
    }
}

Q_INLINE float binary(int32_t function, float a, float b)
{
    switch (function) {
    case Q_ADD: return a + b;
    case Q_SUB: return a - b;
    case Q_MUL: return a * b;
    case Q_DIV: return a / b;
    case Q_MAXIMUM: return a > b ? a : b;
    case Q_LESS: return a < b ? 1.0f : 0.0f;
    case Q_LESS_EQUAL: return a <= b ? 1.0f : 0.0f;
    case Q_EQUAL: return a == b ? 1.0f : 0.0f;
    case Q_MASK: return b != 0.0f ? a : 0.0f;
    default: return a < b ? a : b;
    }
}

void q_float_binary(const q_float_layer *layer, const void *a, const void *b, void *output)
{
    const q_broadcast shape = layer->shape;
    const int32_t function = layer->function;
    int32_t row, i, at = 0;
    for (row = 0; row < shape.rows; ++row) {
        for (i = 0; i < shape.columns; ++i, ++at) {
            const float other = q_read_float(b, row * shape.b_row_step + i * shape.b_column_step);
            q_write_float(output, at, binary(function, q_read_float(a, at), other));
        }
    }
}

static float fold(int32_t function, const void *values, int32_t first, int32_t count)
{
    float result = q_read_float(values, first);
    int32_t i;
    for (i = 1; i < count; ++i) result = binary(function, result, q_read_float(values, first + i));
    return result;
}

void q_float_reduce(const q_float_layer *layer, const void *input, void *output)
{
    const int32_t columns = layer->shape.columns;
    int32_t row;
    for (row = 0; row < layer->shape.rows; ++row) {
        q_write_float(output, row, fold(layer->function, input, row * columns, columns));
    }
}

void q_softmax(const q_float_layer *layer, const void *input, void *output)
{
    const int32_t columns = layer->shape.columns;
    int32_t first, i;
    for (first = 0; first < layer->shape.rows * columns; first += columns) {
        const float largest = fold(Q_MAXIMUM, input, first, columns);
        float total;
        for (i = first; i < first + columns; ++i) {
            q_write_float(output, i, exponential(q_read_float(input, i) - largest));
        }
        total = fold(Q_ADD, output, first, columns);
        for (i = first; i < first + columns; ++i) q_write_float(output, i, q_read_float(output, i) / total);
    }
}
