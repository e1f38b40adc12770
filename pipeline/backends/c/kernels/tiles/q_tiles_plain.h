/* The inner loops of q_tiles.h in plain C. Patches are [input][pixel], and weights [pair][step][channel][4]. */
#define Q_PIXELS 4
#define Q_STEP(layer) 4
#define Q_SUM_ROW 32
#define Q_DEPTHWISE_PIXELS 1
#define Q_DEPTHWISE_LANES 4
#define Q_PATCH_STEP(pixels, type) (4 * (pixels) * (type))

#ifdef Q_THUMB1 /* Eight registers hold the sums of one channel at a time. */
#define Q_CHANNELS_TOGETHER 1
#else
#define Q_CHANNELS_TOGETHER 2
#endif

/* Patches and bands are aligned. */
Q_INLINE int32_t q_element(const uint8_t *values, int index, int wide)
{
    return wide ? ((const q_half *)(const void *)values)[index] : values[index];
}

Q_INLINE void q_gather_window(const q_conv_layer *layer, const uint8_t *window, uint8_t *to, int pixels, int wide)
{
    const int32_t *offset = layer->tap_offsets, *const end = offset + layer->taps;
    int i;
    do {
        const uint8_t *from = window + *offset;
        Q_UNROLL for (i = 0; i < 4; ++i) {
            if (wide) ((q_half *)(void *)to)[i * pixels] = (uint16_t)q_read(from, Q_U16, i);
            else to[i * pixels] = from[i];
        }
        to += Q_PATCH_STEP(pixels, 1 + wide);
    } while (++offset != end);
}

Q_INLINE void q_gather(const q_conv_layer *layer, q_cursor *cursor, uint8_t *patches, int pixels)
{
    int p;
    for (p = 0; p < pixels; ++p) {
        if (Q_IS_WIDE(layer)) q_gather_window(layer, q_next(cursor), patches + 2 * p, pixels, 1);
        else q_gather_window(layer, q_next(cursor), patches + p, pixels, 0);
    }
}

Q_INLINE void q_plain_tile(const uint8_t *patches, const int8_t *weights, const int8_t *end, q_sum *sums, int pixels,
                           int channels, int wide)
{
    int32_t acc[Q_PIXELS][2] = {{0}};
    int i, p, c;
    do {
        Q_UNROLL for (i = 0; i < 4; ++i) {
            const int32_t weight[2] = {weights[i], weights[channels == 2 ? 4 + i : i]};
            Q_UNROLL for (p = 0; p < pixels; ++p) {
                const int32_t x = q_element(patches, i * pixels + p, wide);
                Q_UNROLL for (c = 0; c < channels; ++c) {
                    acc[p][c] = q_wrapped_sum(acc[p][c], x * weight[c]);
                    Q_KEEP_ORDER(acc[p][c]);
                }
            }
        }
        patches += Q_PATCH_STEP(pixels, 1 + wide);
        weights += 8;
    } while (weights != end);
    Q_UNROLL for (p = 0; p < pixels; ++p) {
        Q_UNROLL for (c = 0; c < channels; ++c) sums[p * Q_SUM_ROW + c] = acc[p][c];
    }
}

Q_INLINE void q_plain_tiles(const uint8_t *patches, const int8_t *weights, int32_t steps, int32_t pairs, q_sum *sums,
                            int pixels, int wide)
{
    const int together = pixels == 1 ? 2 : Q_CHANNELS_TOGETHER;
    int32_t c;
    for (c = 0; c < 2 * pairs; c += together) {
        const int8_t *own = weights + 4 * ((c & ~1) * steps + (c & 1));
        q_plain_tile(patches, own, own + 8 * steps, sums + c, pixels, together, wide);
    }
}

#define Q_TILES_OF(name, pixels, wide)                                                                          \
    Q_OUT_OF_LINE void name(const uint8_t *patches, const int8_t *weights, int32_t steps, int32_t pairs, q_sum *sums) \
    {                                                                                                              \
        q_plain_tiles(patches, weights, steps, pairs, sums, pixels, wide);                                         \
    }

#ifdef Q_DENSE_LOOPS
Q_TILES_OF(q_byte_tiles, Q_PIXELS, 0)
Q_TILES_OF(q_byte_pixel, 1, 0)
Q_TILES_OF(q_wide_tiles, Q_PIXELS, 1)
Q_TILES_OF(q_wide_pixel, 1, 1)

Q_INLINE void q_products(const q_conv_layer *layer, const uint8_t *patches, const int8_t *weights, int32_t steps,
                         int32_t pairs, q_sum *sums, int pixels)
{
    if (Q_IS_WIDE(layer)) (pixels == 1 ? q_wide_pixel : q_wide_tiles)(patches, weights, steps, pairs, sums);
    else (pixels == 1 ? q_byte_pixel : q_byte_tiles)(patches, weights, steps, pairs, sums);
}
#endif

Q_INLINE void q_channel_products(const uint8_t *const *windows, const int32_t *offsets, const int8_t *weights,
                                 int32_t taps, int32_t groups, q_sum *sums, int wide)
{
    const uint8_t *window = windows[0];
    int i;
    for (; groups; --groups, window += 4 << wide, sums += 4) {
        const int32_t *offset = offsets;
        int32_t acc[4] = {0};
        do {
            const uint8_t *input = window + *offset;
            Q_UNROLL for (i = 0; i < 4; ++i) {
                acc[i] = q_wrapped_sum(acc[i], q_element(input, i, wide) * weights[i]);
                Q_KEEP_ORDER(acc[i]);
            }
            weights += 4;
        } while (++offset != offsets + taps);
        Q_UNROLL for (i = 0; i < 4; ++i) sums[i] = acc[i];
    }
}
