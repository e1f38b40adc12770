/* 3x3 depthwise convolutions from 8 bits to 8 bits, on cores without vectors. One channel's weights stay in registers
 * while its window slides along each row, so a column of inputs is loaded once for all the outputs that read it. */
#include "q_tiles.h"

#if Q_TILES && Q_TILES != Q_HELIUM_TILES
#if Q_TILES == Q_DSP_TILES
/* The upper two rows go in pairs. Weights are stored so that widening two words gives the first four of these. */
typedef struct { int32_t upper[3], lower_left, lower_right; } filter;
typedef struct { int32_t upper, lower; } column;

Q_INLINE filter load_filter(const int8_t *weights)
{
    const q_weights front = q_load_weights(weights, 0), back = q_load_weights(weights + 4, 0);
    const filter f = {{front.even, front.odd, back.even}, back.odd, weights[8]};
    return f;
}

Q_INLINE column load_column(const uint8_t *top, int32_t row)
{
    column x;
    __asm__ volatile("ldrb %0, [%2]\n ldrb %1, [%2, %3]\n pkhbt %0, %0, %1, lsl #16\n ldrb %1, [%2, %3, lsl #1]"
                     : "=&r"(x.upper), "=&r"(x.lower)
                     : "r"(top), "r"(row));
    return x;
}

Q_INLINE int32_t add_column(int32_t sum, column x, const filter *f, int which)
{
    __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(x.upper), "r"(f->upper[which]), "r"(sum));
    if (which == 1) __asm__("smlabt %0, %1, %2, %0" : "+r"(sum) : "r"(x.lower), "r"(f->lower_left));
    else __asm__("smlabb %0, %1, %2, %0" : "+r"(sum) : "r"(x.lower), "r"(which ? f->lower_right : f->lower_left));
    return sum;
}
#else
typedef struct { int32_t at[9]; } filter;
typedef struct { int32_t at[3]; } column;

Q_INLINE filter load_filter(const int8_t *weights)
{
    filter f;
    int i;
    Q_UNROLL for (i = 0; i < 9; ++i) f.at[i] = weights[i];
    return f;
}

Q_INLINE column load_column(const uint8_t *top, int32_t row)
{
    const column x = {{top[0], top[row], top[2 * row]}};
    return x;
}

Q_INLINE int32_t add_column(int32_t sum, column x, const filter *f, int which)
{
    int i;
    Q_UNROLL for (i = 0; i < 3; ++i) sum = q_wrapped_sum(sum, x.at[i] * f->at[3 * i + which]);
    return sum;
}
#endif

/* What is read once for each output, and so can wait in memory while the registers hold the rest. */
typedef struct { int32_t bias, factor, offset, shift; const uint8_t *row_end; } waiting;

Q_INLINE void slide(const q_conv_layer *layer, const q_band *band, const int8_t *weights, int stride)
{
    const int32_t channels = layer->channels, row = layer->padded_width * channels;
    const int32_t row_bytes = layer->out_width * channels, bytes = band->rows * band->columns * channels;
    const int32_t row_skip = layer->stride_y * row - stride * row_bytes - (3 - stride) * channels;
    volatile waiting w;
    int32_t channel;
    w.shift = layer->requantize.shift - 32;
    w.offset = (layer->requantize.zero_point << w.shift) + (1 << w.shift >> 1);
    for (channel = 0; channel < channels; ++channel, weights += 9) {
        const filter f = load_filter(weights);
        const uint8_t *input = band->input + channel;
        uint8_t *output = band->output + channel, *const end = output + bytes;
        w.bias = ((const int32_t *)layer->bias)[channel];
        w.factor = ((const int32_t *)layer->requantize.factors)[channel];
        do {
            column x = load_column(input, row);
            int32_t begun = add_column(w.bias, x, &f, 0), almost = 0, sum;
            input += channels;
            if (stride == 1) {
                x = load_column(input, row), input += channels;
                almost = add_column(begun, x, &f, 1);
                begun = add_column(w.bias, x, &f, 0);
            }
            w.row_end = output + row_bytes;
            do {
                if (stride == 2) almost = add_column(begun, load_column(input, row), &f, 1), input += channels;
                x = load_column(input, row), input += channels;
                sum = add_column(almost, x, &f, 2);
                if (stride == 1) almost = add_column(begun, x, &f, 1);
                begun = add_column(w.bias, x, &f, 0);
                sum = q_high_product(sum, w.factor, w.offset);
                *output = (uint8_t)q_saturate(sum >> w.shift, Q_U8);
                output += channels;
            } while (output != w.row_end);
            input += row_skip;
        } while (output != end);
    }
}

Q_OUT_OF_LINE void slide_by_1(const q_conv_layer *l, const q_band *band, const int8_t *w) { slide(l, band, w, 1); }
Q_OUT_OF_LINE void slide_by_2(const q_conv_layer *l, const q_band *band, const int8_t *w) { slide(l, band, w, 2); }

void q_sliding_depthwise(const q_conv_layer *layer, const q_band *band)
{
    (layer->stride_x == 1 ? slide_by_1 : slide_by_2)(layer, band, q_depthwise_weights(layer, band));
    q_clamp_band(layer, band);
}
#endif
