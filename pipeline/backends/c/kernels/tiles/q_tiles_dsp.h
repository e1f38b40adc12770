/* The inner loops of q_tiles.h for Arm's DSP extension, whose SMLAD adds two 16-bit products.
 *
 * Patches are words of two 16-bit inputs, [step][half][pixel]. Weights are [pair][step][channel][4], and their even
 * and odd bytes meet the two halves. A tile's eight sums and its operands take all 14 registers, which no compiler
 * manages, so the loops are whole functions in assembly:
 *   r0 weights, r1 patches, r2 two inputs, r3 steps left, r12 and lr two weights of each channel, r4 to r11 sums. */
#include "q_vector.h"

#define Q_PIXELS 4
#define Q_STEP(layer) 4
#define Q_SUM_ROW 32
#define Q_DEPTHWISE_PIXELS 1
#define Q_DEPTHWISE_LANES 4
#define Q_PATCH_STEP(pixels, type) (8 * (pixels))

#define Q_PIXEL(a, b, from_a, from_b) \
    "ldr r2, [r1], #4\n smlad " #a ", r2, r12, " #from_a "\n smlad " #b ", r2, lr, " #from_b "\n"

/* Half a step. The first starts every pixel's sums from r10 and r11. */
#define Q_HALF_OF_1 Q_PIXEL(r10, r11, r10, r11)
#define Q_HALF_OF_4 Q_PIXEL(r4, r5, r4, r5) Q_PIXEL(r6, r7, r6, r7) Q_PIXEL(r8, r9, r8, r9) Q_HALF_OF_1
#define Q_FIRST_OF_4 Q_PIXEL(r4, r5, r10, r11) Q_PIXEL(r6, r7, r10, r11) Q_PIXEL(r8, r9, r10, r11) Q_HALF_OF_1

/* The body of f(weights, patches, result, result's end, steps, ...), which runs `finish` after each pair of channels.
 * That advances the result in r1. The loop is unrolled four times, and entered where the count of steps requires. */
#define Q_ARGUMENT(index) "[sp, #48 + 4 * " #index "]" /* After `steps`, which is number 0. */
#define Q_RESULT "[sp, #4]"
#define Q_PAIRS(start, first_step, step, finish)                                                       \
    __asm__("push {r1-r11, lr}\n"                                                                      \
            "1: ldr r1, [sp]\n ldr r3, " Q_ARGUMENT(0) "\n" start first_step                           \
            "tst r3, #3\n beq 3f\n lsls r2, r3, #31\n bcc 6f\n bpl 5f\n b 4f\n"                        \
            "2:" step "3:" step "4:" step "5:" step "6: subs r3, #4\n bgt 2b\n" finish                 \
            "str r1, " Q_RESULT "\n ldr r2, [sp, #8]\n cmp r1, r2\n bne 1b\n add sp, #12\n pop {r4-r11, pc}")

/* Writes each quad of each window as two words. 16-bit values become signed. */
#define Q_GATHER(layer, cursor, patches, pixels, convert)                                     \
    do {                                                                                      \
        const int32_t *offset = (layer)->tap_offsets, *const end = offset + (layer)->taps;    \
        const uint8_t *windows[Q_PIXELS];                                                     \
        q_sum *to = (q_sum *)(void *)(patches);                                               \
        int p;                                                                                \
        Q_UNROLL for (p = 0; p < (pixels); ++p) windows[p] = q_next(cursor);                  \
        do {                                                                                  \
            const int32_t at = *offset;                                                       \
            Q_UNROLL for (p = 0; p < (pixels); ++p) {                                         \
                const q_quad quad = convert(windows[p] + at);                                 \
                to[p] = quad.even;                                                            \
                to[(pixels) + p] = quad.odd;                                                  \
            }                                                                                 \
            to += 2 * (pixels);                                                               \
        } while (++offset != end);                                                            \
    } while (0)

Q_INLINE q_quad q_byte_quad(const uint8_t *input) { return q_load_quad(input, 0); }

Q_INLINE q_quad q_wide_quad(const uint8_t *input)
{
    const q_quad quad = {q_load(input) ^ (int32_t)0x80008000, q_load(input + 4) ^ (int32_t)0x80008000};
    return quad;
}

Q_INLINE void q_gather(const q_conv_layer *layer, q_cursor *cursor, uint8_t *patches, int pixels)
{
    if (Q_IS_WIDE(layer)) Q_GATHER(layer, cursor, patches, pixels, q_wide_quad);
    else Q_GATHER(layer, cursor, patches, pixels, q_byte_quad);
}

#ifdef Q_DENSE_LOOPS
#define Q_ZEROS "mov r10, #0\n mov r11, #0\n"
#define Q_STEP_OF_4(first_half)                                                                                      \
    "ldr r12, [r0]\n ldr lr, [r0, #4]\n sxtb16 r12, r12\n sxtb16 lr, lr\n" first_half                                \
    "ldr r12, [r0], #4\n ldr lr, [r0], #4\n sxtb16 r12, r12, ror #8\n sxtb16 lr, lr, ror #8\n" Q_HALF_OF_4
#define Q_STEP_OF_1                                                                                                  \
    "ldr r4, [r0], #4\n ldr r5, [r0], #4\n sxtb16 r12, r4\n sxtb16 lr, r5\n" Q_HALF_OF_1                             \
    "sxtb16 r12, r4, ror #8\n sxtb16 lr, r5, ror #8\n" Q_HALF_OF_1

Q_ASSEMBLY void q_dsp_tiles(Q_UNUSED const int8_t *weights, Q_UNUSED const uint8_t *patches, Q_UNUSED q_sum *sums,
                            Q_UNUSED q_sum *end, Q_UNUSED int32_t steps)
{
    Q_PAIRS(Q_ZEROS, Q_STEP_OF_4(Q_FIRST_OF_4), Q_STEP_OF_4(Q_HALF_OF_4),
            "ldr r1, " Q_RESULT "\n strd r6, r7, [r1, #128]\n strd r8, r9, [r1, #256]\n strd r10, r11, [r1, #384]\n"
            "strd r4, r5, [r1], #8\n");
}

Q_ASSEMBLY void q_dsp_pixel(Q_UNUSED const int8_t *weights, Q_UNUSED const uint8_t *patches, Q_UNUSED q_sum *sums,
                            Q_UNUSED q_sum *end, Q_UNUSED int32_t steps)
{
    Q_PAIRS(Q_ZEROS, Q_STEP_OF_1, Q_STEP_OF_1, "ldr r1, " Q_RESULT "\n strd r10, r11, [r1], #8\n");
}

Q_INLINE void q_products(const q_conv_layer *layer, const uint8_t *patches, const int8_t *weights, int32_t steps,
                         int32_t pairs, q_sum *sums, int pixels)
{
    (void)layer, (pixels == 1 ? q_dsp_pixel : q_dsp_tiles)(weights, patches, sums, sums + 2 * pairs, steps);
}
#endif

/* A 16-bit band is signed, and its weights are in the order 0, 2, 1, 3. */
Q_INLINE void q_channel_products(const uint8_t *const *windows, const int32_t *offsets, const int8_t *weights,
                                 int32_t taps, int32_t groups, q_sum *sums, int wide)
{
    const int32_t *const end = offsets + taps;
    const uint8_t *window = windows[0];
    for (; groups; --groups, window += 4 << wide, sums += 4) {
        const int32_t *offset = offsets;
        q_vec acc[4] = {0};
        do {
            const uint8_t *input = window + *offset;
            const q_taps pairs = q_load_weights(weights, 0);
            if (wide) {
                const q_quad quad = {q_load(input), q_load(input + 4)};
                q_add_quad(acc, quad, &pairs);
            } else {
                q_add_span(acc, input, &pairs);
            }
            weights += 4;
        } while (++offset != end);
        sums[0] = acc[0], sums[1 + wide] = acc[1], sums[2 - wide] = acc[2], sums[3] = acc[3];
    }
}
