/* Feeds a convolution's kernel, band by band, from a padded copy of the input. The kernels then need no border
 * cases, the output can overwrite the input, and a max pool can shrink each band before it is stored. */
#include "q_kernels.h"

/* Copies byte number `plane` of each of `count` values. */
static void copy_plane(uint8_t *band, const uint8_t *quantized, int32_t count, int32_t type, int32_t plane)
{
    int32_t i = 0;
    if (type == Q_U16) {
        for (; i < count; ++i) band[i] = quantized[2 * i + plane] ^ Q_INPUT_FLIP;
        return;
    }
#if Q_INPUT_FLIP
    for (; i + 8 <= count; i += 8) {
        uint64_t word;
        memcpy(&word, quantized + i, 8);
        word ^= UINT64_C(0x8080808080808080);
        memcpy(band + i, &word, 8);
    }
    for (; i < count; ++i) band[i] = quantized[i] ^ Q_INPUT_FLIP;
#else
    memcpy(band, quantized, (size_t)count);
#endif
}

/* Writes padded rows `first` to `end` at `band`. */
static void stage_rows(const q_conv_layer *layer, const uint8_t *input, uint8_t *band, int32_t first, int32_t end,
                       int32_t plane)
{
    const int32_t row = layer->width * layer->channels, padded_row = layer->padded_width * layer->channels;
    const int32_t top = Q_MAX(first, layer->pad_top), bottom = Q_MIN(end, layer->pad_top + layer->height);
    const int32_t together = row == padded_row ? bottom - top : 1;
    int32_t y;
    if (row != padded_row || top != first || bottom != end) {
        memset(band, ((layer->zero_point >> 8 * plane) & 0xFF) ^ Q_INPUT_FLIP, (size_t)((end - first) * padded_row));
    }
    for (y = top; y < bottom; y += together) {
        copy_plane(band + (y - first) * padded_row + layer->pad_left * layer->channels,
                   input + (y - layer->pad_top) * row * layer->type, together * row, layer->type, plane);
    }
}

static q_band make_band(const q_conv_layer *layer, const uint8_t *input, uint8_t *output, int32_t rows)
{
    q_band band;
    band.input = input;
    band.output = output;
    band.rows = rows;
    band.columns = layer->out_width;
    band.row_step = layer->stride_y * layer->padded_width * layer->channels;
    band.column_step = band.columns == 1 ? band.row_step : layer->stride_x * layer->channels;
    if (band.columns * band.column_step == band.row_step) { /* Evenly spaced windows make one long row. */
        band.columns *= rows;
        band.rows = 1;
    }
    return band;
}

/* Returns the end of what it wrote. */
static uint8_t *run_band(const q_conv_layer *layer, q_band_kernel *kernel, uint8_t *scratch, uint8_t *output,
                         int32_t rows)
{
    const int32_t pixel = layer->out_channels * layer->requantize.type;
    q_band band = make_band(layer, scratch, output, rows);
#if Q_FUSED_POOLS
    if (layer->pool) {
        q_window pool = *layer->pool;
        pool.height = rows;
        pool.out_height = rows / pool.stride_y;
        band.output = scratch + layer->type * layer->band_bytes;
        kernel(layer, &band);
        q_max_pool(&pool, band.output, output);
        return output + pool.out_height * pool.out_width * pixel;
    }
#endif
    kernel(layer, &band);
    return output + rows * layer->out_width * pixel;
}

void q_conv(const q_conv_layer *layer, q_band_kernel *kernel, const void *input, void *output, void *scratch)
{
    const int32_t padded_row = layer->padded_width * layer->channels;
    const uint8_t *image = input;
    uint8_t *written = output;
    int32_t n, y, plane;
    for (n = 0; n < layer->images; ++n, image += layer->height * layer->width * layer->channels * layer->type) {
        int32_t held_first = 0, held_end = 0;
        for (y = 0; y < layer->out_height; y += layer->band_rows) {
            const int32_t rows = Q_MIN(layer->band_rows, layer->out_height - y);
            const int32_t first = y * layer->stride_y, end = first + (rows - 1) * layer->stride_y + layer->extent_y;
            const int32_t kept = Q_MAX(held_end - first, 0); /* The input may no longer have these rows. */
            for (plane = 0; plane < layer->type; ++plane) {
                uint8_t *band = (uint8_t *)scratch + plane * layer->band_bytes;
                if (kept) memmove(band, band + (first - held_first) * padded_row, (size_t)(kept * padded_row));
                stage_rows(layer, image, band + kept * padded_row, first + kept, end, plane);
            }
            held_first = first;
            held_end = end;
            written = run_band(layer, kernel, scratch, written, rows);
        }
    }
}
