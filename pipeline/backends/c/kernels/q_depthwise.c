/* Depthwise convolutions from 8 bits to 8 bits. The unit of work is a span of neighbouring bytes: some channels of
 * one pixel or, where channels are few and the stride is 1, all channels of several pixels. */
#include "q_kernels.h"

#if !Q_TILES
#include "q_vector.h"

typedef struct {
    q_vec bias[Q_SPAN_VECTORS], factors[Q_SPAN_VECTORS];
    q_scaler scaler;
    q_repeat repeat;
    const int8_t *weights;
    const int32_t *tap_offsets;
    int32_t taps, channels, left_shift;
} filter;

/* Walks along rows whose output has `row_bytes` bytes. Offsets count from the band's start. */
typedef struct {
    int32_t row_input, input, output, done;
    int32_t row_step, row_bytes, input_step, output_step, count;
} walk;

Q_INLINE void run_spans(const filter *f, walk *w, const uint8_t *input, uint8_t *output, int spans)
{
    const uint8_t *windows[Q_SPAN_PIXELS];
    const int8_t *weights = f->weights;
    int32_t places[Q_SPAN_PIXELS], counts[Q_SPAN_PIXELS], tap = 0;
    q_vec acc[Q_SPAN_PIXELS][Q_SPAN_VECTORS];
    int p, j;
    Q_UNROLL for (p = 0; p < spans; ++p) {
        windows[p] = input + w->input;
        places[p] = w->output + w->done;
        counts[p] = Q_MIN(w->count, w->row_bytes - w->done);
        w->input += w->input_step;
        w->done += w->output_step;
        if (w->done >= w->row_bytes) {
            w->input = w->row_input += w->row_step;
            w->output += w->row_bytes;
            w->done = 0;
        }
        Q_UNROLL for (j = 0; j < Q_SPAN_VECTORS; ++j) acc[p][j] = f->bias[j];
    }
    do {
        const q_taps taps = q_load_taps(weights, f->repeat);
        const ptrdiff_t at = f->tap_offsets[tap];
        Q_UNROLL for (p = 0; p < spans; ++p) q_add_span(acc[p], windows[p] + at, &taps);
        weights += f->channels;
    } while (++tap != f->taps);
    Q_UNROLL for (p = 0; p < spans; ++p) {
        Q_UNROLL for (j = 0; j < Q_SPAN_VECTORS; ++j) acc[p][j] = q_settle(acc[p][j]);
    }
    Q_UNROLL for (p = 0; p < spans; ++p) {
        q_vec quantized[Q_SPAN_VECTORS];
        Q_UNROLL for (j = 0; j < Q_SPAN_VECTORS; ++j) {
            quantized[j] = q_scale(Q_LEFT_SHIFTS ? q_shift_left(acc[p][j], f->left_shift) : acc[p][j], f->factors[j], &f->scaler);
        }
        q_store_span(output + places[p], quantized, counts[p], &f->scaler);
    }
}

static int32_t pixels_in_a_span(int32_t channels, const q_band *band)
{
#ifdef Q_REPEAT_UNIT
    if (band->column_step == channels && channels % Q_REPEAT_UNIT == 0) return Q_MAX(Q_SPAN / channels, 1);
#endif
    return (void)channels, (void)band, 1;
}

void q_depthwise(const q_conv_layer *layer, const q_band *band)
{
    const int32_t channels = layer->channels, pixels = pixels_in_a_span(channels, band);
    const int32_t spans = band->rows * ((band->columns + pixels - 1) / pixels);
    int32_t channel, left;
    filter f;
    f.scaler = q_make_scaler(&layer->requantize);
    f.repeat = q_make_repeat(pixels > 1 ? channels : Q_SPAN);
    f.tap_offsets = layer->tap_offsets;
    f.taps = layer->taps;
    f.channels = channels;
    f.left_shift = layer->requantize.left_shift;
    for (channel = 0; channel < channels; channel += Q_SPAN) {
        const uint8_t *input = band->input + channel;
        uint8_t *output = band->output + channel;
        walk w;
        w.row_input = w.input = w.output = w.done = 0;
        w.row_step = band->row_step;
        w.row_bytes = band->columns * channels;
        w.input_step = pixels * band->column_step;
        w.output_step = pixels * channels;
        w.count = Q_MIN(pixels * channels - channel, Q_SPAN);
        f.weights = (const int8_t *)layer->weights + channel;
        q_load_span(f.bias, (const int32_t *)layer->bias + channel, f.repeat);
        q_load_span(f.factors, (const uint8_t *)layer->requantize.factors + 4 * channel, f.repeat);
        for (left = spans; left >= Q_SPAN_PIXELS; left -= Q_SPAN_PIXELS) {
            run_spans(&f, &w, input, output, Q_SPAN_PIXELS);
        }
        for (; Q_SPAN_PIXELS > 1 && left; --left) run_spans(&f, &w, input, output, 1);
    }
}
#endif
