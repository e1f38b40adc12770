/* A GRU in integers. Pre-activations and gates are in Q16, and the state has 16 bits. */
#include "q_kernels.h"

#define ONE 65536
#define RUN 16                /* Products summed in 32 bits, in a loop that compilers vectorize. */
#define LIMIT (INT32_C(1) << 28) /* On each part of a pre-activation, so that their sum fits 32 bits. */

static int32_t read_signed(const uint8_t *words, int32_t index)
{
    int16_t word;
    memcpy(&word, words + 2 * index, 2);
    return word;
}

static int32_t project(const q_projection *p, int32_t row, const uint8_t *words)
{
    const int8_t *weights = (const int8_t *)p->weights + row * p->columns;
    int64_t sum = p->offsets ? p->offsets[row] : 0;
    int32_t i, j;
    for (i = 0; i + RUN <= p->columns; i += RUN) {
        int16_t values[RUN];
        int32_t part = 0;
        memcpy(values, words + 2 * i, sizeof values);
        for (j = 0; j < RUN; ++j) part += weights[i + j] * values[j];
        sum += part;
    }
    for (; i < p->columns; ++i) sum += weights[i] * read_signed(words, i);
    sum = ((sum * p->factors[row] + ((int64_t)1 << p->shift >> 1)) >> p->shift) + p->bias[row];
    return (int32_t)Q_MIN(Q_MAX(sum, -LIMIT), LIMIT);
}

static int32_t sigmoid(const uint16_t *table, int32_t x)
{
    const int32_t size = Q_MIN(x < 0 ? -x : x, 16 * ONE - 1), entry = size >> 11;
    const int32_t rise = table[entry] + (((table[entry + 1] - table[entry]) * (size & 2047) + 1024) >> 11);
    return ONE / 2 + (x < 0 ? -rise : rise);
}

static int32_t gated(int32_t gate, int32_t value) { return (int32_t)(((int64_t)gate * value + ONE / 2) >> 16); }

static int32_t gate(const q_gru_layer *layer, int32_t row, const uint8_t *x, const uint8_t *state)
{
    return sigmoid(layer->sigmoid, project(&layer->input, row, x) + project(&layer->recurrent, row, state));
}

/* `x`, `state` and `spare` hold signed 16-bit words. */
static void step(const q_gru_layer *layer, const uint8_t *x, const uint8_t *state, uint8_t *spare, void *output)
{
    const int32_t units = layer->units;
    int32_t i;
    for (i = 0; i < units && !layer->linear_before_reset; ++i) {
        q_write(spare, Q_U16, i, gated(gate(layer, units + i, x, state), read_signed(state, i)));
    }
    for (i = 0; i < units; ++i) {
        const int32_t recalled = layer->linear_before_reset
            ? gated(gate(layer, units + i, x, state), project(&layer->recurrent, 2 * units + i, state))
            : project(&layer->recurrent, 2 * units + i, spare);
        const int32_t heard = project(&layer->input, 2 * units + i, x);
        /* tanh(v) = 2 * sigmoid(2 * v) - 1, which in Q15 is the sigmoid's Q16 less a half. */
        const int32_t tangent = sigmoid(layer->sigmoid, 2 * (heard + recalled)) - ONE / 2;
        const int32_t candidate = (tangent + (1 << layer->headroom >> 1)) >> layer->headroom;
        const int32_t next = candidate + gated(gate(layer, i, x, state), read_signed(state, i) - candidate);
        q_write(output, Q_U16, i, Q_MIN(next, 32767) + 32768);
    }
}

static void centre(uint8_t *words, const void *quantized, int32_t type, int32_t count)
{
    int32_t i;
    for (i = 0; i < count; ++i) q_write(words, Q_U16, i, q_read(quantized, type, i) - (1 << (8 * type - 1)));
}

void q_gru(const q_gru_layer *layer, const void *input, const void *initial, void *output, void *scratch)
{
    const int32_t inputs = layer->input.columns, units = layer->units;
    uint8_t *x = scratch, *state = x + 2 * inputs, *spare = state + 2 * units;
    const void *previous = initial;
    int32_t t;
    for (t = 0; t < layer->steps; ++t) {
        uint8_t *next = (uint8_t *)output + 2 * t * units;
        centre(x, (const uint8_t *)input + t * inputs * layer->type, layer->type, inputs);
        centre(state, previous, Q_U16, units);
        step(layer, x, state, spare, next);
        previous = next;
    }
}
