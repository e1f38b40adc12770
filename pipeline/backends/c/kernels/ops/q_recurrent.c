/* A GRU, an LSTM or an RNN in integers. Pre-activations, gates and cells are in Q16, and the state has 16 bits. */
#include "q_operators.h"

#ifdef Q_DOT_DSP
#include <arm_acle.h>
#endif

#define ONE 65536
#define RUN 256                  /* Products that are summed in 32 bits. */
#define LIMIT (INT32_C(1) << 28) /* On a cell, and on each part of a pre-activation, so that their sums fit 32 bits. */

/* Where a vector of `count` words keeps one. The DSP instructions pair a quad's first with its third. */
Q_INLINE int32_t place(int32_t index, int32_t count)
{
#ifdef Q_DOT_DSP
    if (index < (count & ~3)) return (index & ~3) | (index & 1) << 1 | (index >> 1 & 1);
#endif
    return (void)count, index;
}

Q_INLINE int32_t read_signed(const uint8_t *words, int32_t index)
{
    int16_t word;
    memcpy(&word, words + 2 * index, 2);
    return word;
}

#ifdef Q_DOT_DSP
Q_INLINE int32_t add_quad(int32_t sum, const int8_t *weights, const uint8_t *words)
{
    uint32_t quad;
    int32_t even, odd;
    memcpy(&quad, weights, 4);
    memcpy(&even, words, 4);
    memcpy(&odd, words + 4, 4);
    return __smlad(__sxtb16((int32_t)(quad >> 8)), odd, __smlad(__sxtb16((int32_t)quad), even, sum));
}
#endif

Q_INLINE int32_t dot(const int8_t *weights, const uint8_t *words, int32_t count)
{
    int32_t sum = 0, i = 0;
#if defined(Q_DOT_HELIUM)
    i = count; /* The loop takes the tail too. From the intrinsics, GCC makes one twice as long. */
    __asm__("dlstp.16 lr, %3\n 1: vldrb.s16 q0, [%1], #8\n vldrb.8 q1, [%2], #16\n vmladava.s16 %0, q0, q1\n letp lr, 1b"
            : "+&Te"(sum), "+&l"(weights), "+&r"(words)
            : "r"(count)
            : "lr", "q0", "q1", "memory");
#elif defined(Q_DOT_DSP)
    for (; count >= 16; count -= 16, weights += 16, words += 32) {
        Q_UNROLL for (i = 0; i < 16; i += 4) sum = add_quad(sum, weights + i, words + 2 * i);
    }
    for (i = 0; i + 4 <= count; i += 4) sum = add_quad(sum, weights + i, words + 2 * i);
#elif Q_SLACK > 4 /* A loop that compilers vectorize. */
    for (; i + 16 <= count; i += 16) {
        int16_t values[16];
        int j;
        memcpy(values, words + 2 * i, sizeof values);
        for (j = 0; j < 16; ++j) sum += weights[i + j] * values[j];
    }
#endif
    for (; i < count; ++i) sum += weights[i] * read_signed(words, i);
    return sum;
}

static int32_t project(const q_projection *p, int32_t row, const uint8_t *words)
{
    const int8_t *weights = (const int8_t *)p->weights + row * p->columns;
    int64_t sum = p->offsets ? p->offsets[row] : 0;
    int32_t i;
    for (i = 0; i < p->columns; i += RUN) sum += dot(weights + i, words + 2 * i, Q_MIN(RUN, p->columns - i));
    sum = q_round_shift(sum * p->factors[row], p->shift) + p->bias[row];
    return (int32_t)Q_MIN(Q_MAX(sum, -LIMIT), LIMIT);
}

static int32_t sigmoid(const uint16_t *table, int32_t x)
{
    const int32_t size = Q_MIN(x < 0 ? -x : x, 16 * ONE - 1), entry = size >> 11;
    const int32_t rise = table[entry] + (((table[entry + 1] - table[entry]) * (size & 2047) + 1024) >> 11);
    return ONE / 2 + (x < 0 ? -rise : rise);
}

/* One step of one sequence. The vectors hold signed 16-bit words. */
typedef struct {
    const q_recurrent_layer *layer;
    const uint16_t *table;
    uint8_t *x, *state, *spare;
} moment;

/* tanh(x) = 2 * sigmoid(2 * x) - 1, which in Q15 is the sigmoid's Q16 less a half. */
static int32_t tangent(const moment *m, int32_t x) { return sigmoid(m->table, 2 * x) - ONE / 2; }

static int32_t gated(int32_t gate, int32_t value) { return (int32_t)(((int64_t)gate * value + ONE / 2) >> 16); }

static int32_t as_state(const moment *m, int32_t value)
{
    return (value + (1 << m->layer->headroom >> 1)) >> m->layer->headroom;
}

static int32_t both(const moment *m, int32_t row)
{
    return project(&m->layer->input, row, m->x) + project(&m->layer->recurrent, row, m->state);
}

static int32_t gate(const moment *m, int32_t row) { return sigmoid(m->table, both(m, row)); }

static int32_t gru_unit(const moment *m, int32_t i)
{
    const q_recurrent_layer *layer = m->layer;
    const int32_t units = layer->shape.units, row = 2 * units + i;
    const int32_t recalled = layer->shape.cell == Q_GRU
        ? project(&layer->recurrent, row, m->spare)
        : gated(gate(m, units + i), project(&layer->recurrent, row, m->state));
    const int32_t candidate = as_state(m, tangent(m, project(&layer->input, row, m->x) + recalled));
    return candidate + gated(gate(m, i), read_signed(m->state, place(i, units)) - candidate);
}

static void write_cell(const q_recurrence *shape, void *cells, int32_t index, int32_t cell)
{
    q_write(cells, Q_U16, index, (cell >> 16) + 32768);
    q_write(cells, Q_U16, shape->sequences * shape->units + index, cell & 0xFFFF);
}

static int32_t lstm_unit(const moment *m, int32_t i, void *cells)
{
    const q_recurrence *shape = &m->layer->shape;
    const int32_t units = shape->units;
    int32_t cell = (q_read(cells, Q_U16, i) - 32768) * ONE + q_read(cells, Q_U16, shape->sequences * units + i);
    cell = gated(gate(m, 2 * units + i), cell) + gated(gate(m, i), 2 * tangent(m, both(m, 3 * units + i)));
    cell = Q_MIN(Q_MAX(cell, -LIMIT), LIMIT);
    write_cell(shape, cells, i, cell);
    return as_state(m, gated(gate(m, units + i), tangent(m, cell)));
}

static void step(const moment *m, void *cells, void *output)
{
    const int32_t units = m->layer->shape.units, cell = m->layer->shape.cell;
    int32_t i;
    for (i = 0; i < units && cell == Q_GRU; ++i) {
        q_write(m->spare, Q_U16, place(i, units), gated(gate(m, units + i), read_signed(m->state, place(i, units))));
    }
    for (i = 0; i < units; ++i) {
        const int32_t next = cell == Q_LSTM ? lstm_unit(m, i, cells)
                           : cell == Q_RNN  ? as_state(m, tangent(m, both(m, i)))
                                            : gru_unit(m, i);
        q_write(output, Q_U16, i, Q_MIN(next, 32767) + 32768);
    }
}

static void centre(uint8_t *words, const void *quantized, int32_t type, int32_t count)
{
    const int32_t middle = 1 << (8 * type - 1);
    int32_t i;
    for (i = 0; i < count; ++i) q_write(words, Q_U16, place(i, count), q_read(quantized, type, i) - middle);
}

void q_recurrent(const q_recurrent_layer *layer, const void *input, const void *initial, const void *cells,
                 const uint16_t *table, void *output, void *scratch)
{
    const q_recurrence *shape = &layer->shape;
    const int32_t inputs = shape->inputs, units = shape->units, sequences = shape->sequences;
    uint8_t *const states = output, *const held = states + 2 * shape->steps * sequences * units;
    int32_t i;
    moment m;
    m.layer = layer;
    m.table = table;
    m.x = scratch;
    m.state = m.x + 2 * inputs;
    m.spare = m.state + 2 * units;
    for (i = 0; i < sequences * units && shape->cell == Q_LSTM; ++i) {
        write_cell(shape, held, i, (int32_t)q_clamp_float(q_read_float(cells, i) * ONE, -LIMIT, LIMIT));
    }
    for (i = 0; i < shape->steps * sequences; ++i) {
        const void *previous = i < sequences ? (const uint8_t *)initial + 2 * i * units : states + 2 * (i - sequences) * units;
        centre(m.x, (const uint8_t *)input + i * inputs * layer->type, layer->type, inputs);
        centre(m.state, previous, Q_U16, units);
        step(&m, shape->cell == Q_LSTM ? held + 2 * (i % sequences) * units : NULL, states + 2 * i * units);
    }
}
