/* A GRU, an LSTM or an RNN in floats: one that is kept in float, or that has activations, peepholes or a clip. */
#include "q_operators.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

/* One step of one sequence. */
typedef struct {
    const q_float_recurrent_layer *layer;
    const void *x, *state;
    void *spare;
} moment;

static float project(const q_float_rows *rows, int32_t row, const void *values, int32_t columns)
{
    float sum = 0.0f;
    int32_t i;
    if (rows->scales) {
        const int8_t *weights = (const int8_t *)rows->weights + row * columns;
        for (i = 0; i < columns; ++i) sum += q_read_float(values, i) * (float)weights[i];
        sum *= rows->scales[row];
    } else {
        for (i = 0; i < columns; ++i) sum += q_read_float(values, i) * q_read_float(rows->weights, row * columns + i);
    }
    return sum + rows->bias[row];
}

static float activate(const q_activation *activation, float x)
{
    if (activation->function != Q_MUL) return q_float_function(activation->function, x);
    return q_clamp_float(x * activation->slope + activation->offset, activation->low, activation->high);
}

static float heard(const moment *m, int32_t row)
{
    return project(&m->layer->input, row, m->x, m->layer->shape.inputs);
}

static float recalled(const moment *m, int32_t row, const void *state)
{
    return project(&m->layer->recurrent, row, state, m->layer->shape.units);
}

/* `more` is what a peephole adds, or a GRU's memory. */
static float fire(const moment *m, const q_activation *activation, float x, float more)
{
    return activate(activation, q_clamp_float(x + more, -m->layer->clip, m->layer->clip));
}

static float gate(const moment *m, int32_t row, float cell)
{
    const float *peepholes = m->layer->peepholes;
    return fire(m, &m->layer->gate, heard(m, row) + recalled(m, row, m->state), peepholes ? peepholes[row] * cell : 0.0f);
}

static float gru_unit(const moment *m, int32_t i)
{
    const int32_t units = m->layer->shape.units, row = 2 * units + i;
    const float memory = m->layer->shape.cell == Q_GRU ? recalled(m, row, m->spare)
                                                       : gate(m, units + i, 0.0f) * recalled(m, row, m->state);
    const float candidate = fire(m, &m->layer->candidate, heard(m, row), memory);
    return candidate + gate(m, i, 0.0f) * (q_read_float(m->state, i) - candidate);
}

static float lstm_unit(const moment *m, int32_t i, void *cells)
{
    const int32_t units = m->layer->shape.units, row = 3 * units + i;
    const float old = q_read_float(cells, i), in = gate(m, i, old);
    const float kept = m->layer->coupled ? 1.0f - in : gate(m, 2 * units + i, old);
    const float cell = kept * old + in * fire(m, &m->layer->candidate, heard(m, row), recalled(m, row, m->state));
    q_write_float(cells, i, cell);
    return gate(m, units + i, cell) * activate(&m->layer->result, cell);
}

static void step(const moment *m, void *cells, void *output)
{
    const int32_t units = m->layer->shape.units, cell = m->layer->shape.cell;
    int32_t i;
    for (i = 0; i < units && cell == Q_GRU; ++i) {
        q_write_float(m->spare, i, gate(m, units + i, 0.0f) * q_read_float(m->state, i));
    }
    for (i = 0; i < units; ++i) {
        q_write_float(output, i, cell == Q_LSTM ? lstm_unit(m, i, cells) : cell == Q_RNN ? gate(m, i, 0.0f) : gru_unit(m, i));
    }
}

void q_float_recurrent(const q_float_recurrent_layer *layer, const void *input, const void *initial, const void *cells,
                       void *output, void *scratch)
{
    const q_recurrence *shape = &layer->shape;
    const int32_t sequences = shape->sequences, bytes = 4 * shape->units;
    uint8_t *const states = output, *const held = states + shape->steps * sequences * bytes;
    int32_t i;
    moment m;
    m.layer = layer;
    m.spare = scratch;
    if (shape->cell == Q_LSTM) memcpy(held, cells, (size_t)(sequences * bytes));
    for (i = 0; i < shape->steps * sequences; ++i) {
        m.x = (const uint8_t *)input + 4 * i * shape->inputs;
        m.state = i < sequences ? (const uint8_t *)initial + i * bytes : states + (i - sequences) * bytes;
        step(&m, shape->cell == Q_LSTM ? held + i % sequences * bytes : NULL, states + i * bytes);
    }
}
