/* Feeds a convolution's kernel, band by band, from a padded copy of the input. The kernels then need no border
 * cases, the output can overwrite the input, and a max pool can shrink each band before it is stored. */
#include "q_kernels.h"

#if Q_TILES
#include "q_vector.h"

#define PLANES(layer) 1
#define PIXEL_BYTES(layer) ((layer)->channels * (layer)->type)
#define UNPOOLED(layer) ((layer)->band_bytes)

/* Copies forwards, and flips these bits of each 16-bit value. A small C library would move one byte at a time. */
static void copy_flipped(uint8_t *to, const uint8_t *from, int32_t bytes, int32_t flip)
{
    const uint32_t bits = 0x10001u * (uint32_t)flip;
#ifdef Q_HELIUM
    __asm__ volatile("dlstp.8 lr, %2\n"
                     "1: vldrb.8 q0, [%1], #16\n veor q0, q0, %q3\n vstrb.8 q0, [%0], #16\n letp lr, 1b"
                     : "+&r"(to), "+&r"(from)
                     : "r"(bytes), "w"(q_splat((int32_t)bits))
                     : "lr", "q0", "memory");
#else
    const uint8_t *const end = from + bytes;
    uint32_t word;
    int i;
#ifdef Q_STRICT_ALIGNMENT
    if (((uintptr_t)to | (uintptr_t)from) & 3) bytes = 0;
#endif
    for (; bytes >= 16; bytes -= 16, from += 16, to += 16) {
        Q_UNROLL for (i = 0; i < 16; i += 4) {
            q_move(&word, from + i, 4, NULL);
            word ^= Q_WIDE_CONVS ? bits : 0;
            q_move(to + i, &word, 4, NULL);
        }
    }
    for (i = 0; from != end; i ^= 8) *to++ = (uint8_t)(*from++ ^ (Q_WIDE_CONVS ? bits >> i : 0));
#endif
}

static void keep_rows(uint8_t *band, const uint8_t *rows, int32_t bytes) { copy_flipped(band, rows, bytes, 0); }

static void pad(const q_conv_layer *layer, uint8_t *at, uint8_t *end)
{
    const int32_t zero = layer->zero_point ^ layer->tiling->flip;
    if (!Q_WIDE_CONVS || layer->type == Q_U8) memset(at, zero, (size_t)(end - at));
    else for (; at != end; at += 2) q_write(at, Q_U16, 0, zero);
}

/* Writes padded rows `first` to `end` at `band`. */
static void stage_rows(const q_conv_layer *layer, const uint8_t *input, uint8_t *band, int32_t first, int32_t end,
                       int32_t plane)
{
    const int32_t row = layer->width * PIXEL_BYTES(layer), padded_row = layer->padded_width * PIXEL_BYTES(layer);
    const int32_t top = Q_MAX(first, layer->pad_top), bottom = Q_MIN(end, layer->pad_top + layer->height);
    const int32_t together = row == padded_row ? bottom - top : 1;
    uint8_t *done = band;
    int32_t y;
    for (y = top; y < bottom; y += together) {
        uint8_t *start = band + (y - first) * padded_row + layer->pad_left * PIXEL_BYTES(layer);
        pad(layer, done, start);
        copy_flipped(start, input + (y - layer->pad_top) * row, together * row, layer->tiling->flip);
        done = start + together * row;
    }
    (void)plane, pad(layer, done, band + (end - first) * padded_row);
}
#else
#define PLANES(layer) ((layer)->type)
#define PIXEL_BYTES(layer) ((layer)->channels)
#define UNPOOLED(layer) ((layer)->type * (layer)->band_bytes)

static void keep_rows(uint8_t *band, const uint8_t *rows, int32_t bytes) { memmove(band, rows, (size_t)bytes); }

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
#endif

static q_band make_band(const q_conv_layer *layer, const uint8_t *input, uint8_t *output, int32_t rows)
{
    q_band band;
    band.input = input;
    band.output = output;
    band.rows = rows;
    band.columns = layer->out_width;
    band.row_step = layer->stride_y * layer->padded_width * PIXEL_BYTES(layer);
    band.column_step = band.columns == 1 ? band.row_step : layer->stride_x * PIXEL_BYTES(layer);
    if (band.columns * band.column_step == band.row_step) { /* Evenly spaced windows make one long row. */
        band.columns *= rows;
        band.rows = 1;
    }
    return band;
}

/* Returns the end of what it wrote. */
static uint8_t *run_band(const q_conv_layer *layer, q_band_kernel *kernel, const uint8_t *input, uint8_t *scratch,
                         uint8_t *output, int32_t rows)
{
    const int32_t pixel = layer->out_channels * layer->requantize.type;
    q_band band = make_band(layer, input, output, rows);
    band.work = scratch + Q_EITHER(layer->work, 0);
#if Q_FUSED_POOLS
    if (layer->pool) {
        q_window pool = *layer->pool;
        pool.height = rows;
        pool.out_height = rows / pool.stride_y;
        band.output = scratch + UNPOOLED(layer);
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
    const int32_t padded_row = layer->padded_width * PIXEL_BYTES(layer);
    const uint8_t *image = input;
    uint8_t *written = output;
    int32_t n, y, plane;
    if (Q_TILES) scratch = (uint8_t *)scratch + (-(uintptr_t)scratch & 7);
    for (n = 0; n < layer->images; ++n, image += layer->height * layer->width * layer->channels * layer->type) {
        int32_t held_first = 0, held_end = 0;
        for (y = 0; y < layer->out_height; y += layer->band_rows) {
            const int32_t rows = Q_MIN(layer->band_rows, layer->out_height - y);
            const int32_t first = y * layer->stride_y, end = first + (rows - 1) * layer->stride_y + layer->extent_y;
            const int32_t kept = Q_MAX(held_end - first, 0); /* The input may no longer have these rows. */
            const int staged = !Q_TILES || layer->band_bytes;
            for (plane = 0; staged && plane < PLANES(layer); ++plane) {
                uint8_t *band = (uint8_t *)scratch + plane * layer->band_bytes;
                if (kept) keep_rows(band, band + (first - held_first) * padded_row, kept * padded_row);
                stage_rows(layer, image, band + kept * padded_row, first + kept, end, plane);
            }
            held_first = first;
            held_end = end;
            written = run_band(layer, kernel, staged ? scratch : image + first * padded_row, scratch, written, rows);
        }
    }
}
