/* The inner loops of q_tiles.h for Helium, whose VMLADAV adds 16 signed products, or 8 of a 16-bit input, to an
 * even-numbered register. Each patch is a row of signed inputs. Weights are [pair][vector][channel][16, or 8].
 * Loads and products alternate, so that a core that takes two cycles for each can overlap them. */
#include "q_vector.h"

#define Q_PIXELS 3
#define Q_STEP(layer) (Q_IS_WIDE(layer) ? 8 : 16)
#define Q_SUM_ROW 64
#define Q_DEPTHWISE_PIXELS 2
#define Q_DEPTHWISE_LANES 8
#define Q_PATCH_STEP(pixels, type) 16

#define Q_FLIP(from, to) "vldrb.8 q0, [%[" #from "]], #16\n veor q0, q0, %q[sign]\n vstrb.8 q0, [%[" #to "]], #16\n"

/* A window is `taps` runs of bytes. */
Q_INLINE void q_gather(const q_conv_layer *layer, q_cursor *cursor, uint8_t *patches, int pixels)
{
    const int32_t *offset = layer->tap_offsets, *const end = offset + layer->taps;
    const int32_t run = layer->tiling->run, row = layer->tiling->steps * Q_PATCH_STEP(pixels, layer->type);
    const q_vec sign = q_splat(Q_IS_WIDE(layer) ? (int32_t)0x80008000 : (int32_t)0x80808080);
    const uint8_t *const first = q_next(cursor);
    const uint8_t *const second = pixels > 1 ? q_next(cursor) : first;
    const uint8_t *const third = pixels > 1 ? q_next(cursor) : first;
    do {
        const uint8_t *a = first + *offset, *b = second + *offset, *c = third + *offset;
        uint8_t *x = patches, *y = x + row, *z = y + row;
        if (pixels == 1) {
            __asm__ volatile("dlstp.8 lr, %[run]\n 1:" Q_FLIP(a, x) "letp lr, 1b"
                             : [a] "+&r"(a), [x] "+&r"(x)
                             : [run] "r"(run), [sign] "w"(sign)
                             : "lr", "q0", "memory");
        } else {
            __asm__ volatile("dlstp.8 lr, %[run]\n 1:" Q_FLIP(a, x) Q_FLIP(b, y) Q_FLIP(c, z) "letp lr, 1b"
                             : [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [x] "+&r"(x), [y] "+&r"(y), [z] "+&r"(z)
                             : [run] "r"(run), [sign] "w"(sign)
                             : "lr", "q0", "memory");
        }
        patches += run;
    } while (++offset != end);
}

#ifdef Q_DENSE_LOOPS
/* r0 weights; r1, r3 and r5 patches; r7 sums; r9 the vectors after the first; r11 the bytes that they span. */
#define Q_VECTOR_OF_3(weights, dot)                                                                          \
    weights(q0) "vldrb.8 q2, [r1], #16\n" dot " r2, q2, q0\n" weights(q1) dot " r4, q2, q1\n"                \
    "vldrb.8 q3, [r3], #16\n" dot " r6, q3, q0\n vldrb.8 q2, [r5], #16\n" dot " r8, q3, q1\n"                \
    dot " r10, q2, q0\n" dot " r12, q2, q1\n"
#define Q_VECTOR_OF_1(weights, dot) \
    weights(q0) "vldrb.8 q2, [r1], #16\n" dot " r2, q2, q0\n" weights(q1) dot " r4, q2, q1\n"
#define Q_SIXTEEN(to) "vldrb.8 " #to ", [r0], #16\n"
#define Q_EIGHT(to) "vldrb.s16 " #to ", [r0], #8\n"
#define Q_STORE_3 "strd r6, r8, [r7, #256]\n strd r10, r12, [r7, #512]\n sub r3, r11\n sub r5, r11\n"

#define Q_HELIUM_TILES_OF(name, vector, weights, size, store_others)                                                 \
    Q_ASSEMBLY void name(Q_UNUSED const int8_t *packed, Q_UNUSED const uint8_t *patches, Q_UNUSED q_sum *sums,       \
                         Q_UNUSED q_sum *end, Q_UNUSED int32_t vectors, Q_UNUSED int32_t row)                        \
    {                                                                                                                \
        __asm__("push {r3-r11, lr}\n mov r7, r2\n ldrd r9, r5, [sp, #40]\n lsl r11, r9, #4\n sub r9, #1\n"           \
                "add r3, r1, r5\n add r5, r3\n"                                                                      \
                "1:" vector(weights, "vmladav" size) "wls lr, r9, 3f\n"                                              \
                "2:" vector(weights, "vmladava" size) "le lr, 2b\n"                                                  \
                "3:" store_others "strd r2, r4, [r7], #8\n sub r1, r11\n ldr r2, [sp]\n cmp r7, r2\n bne 1b\n"       \
                "pop {r3-r11, pc}");                                                                                 \
    }

Q_HELIUM_TILES_OF(q_byte_tiles, Q_VECTOR_OF_3, Q_SIXTEEN, ".s8", Q_STORE_3)
Q_HELIUM_TILES_OF(q_byte_pixel, Q_VECTOR_OF_1, Q_SIXTEEN, ".s8", "")
Q_HELIUM_TILES_OF(q_wide_tiles, Q_VECTOR_OF_3, Q_EIGHT, ".s16", Q_STORE_3)
Q_HELIUM_TILES_OF(q_wide_pixel, Q_VECTOR_OF_1, Q_EIGHT, ".s16", "")

Q_INLINE void q_products(const q_conv_layer *layer, const uint8_t *patches, const int8_t *weights, int32_t steps,
                         int32_t pairs, q_sum *sums, int pixels)
{
    const int32_t row = 16 * layer->tiling->steps;
    q_sum *const end = sums + 2 * pairs;
    if (Q_IS_WIDE(layer)) (pixels == 1 ? q_wide_pixel : q_wide_tiles)(weights, patches, sums, end, steps, row);
    else (pixels == 1 ? q_byte_pixel : q_byte_tiles)(weights, patches, sums, end, steps, row);
}
#endif

#ifdef Q_DEPTHWISE_LOOPS
/* r0 weights, r1 and r2 windows, r3 sums, r5 tap offsets, r6 taps, r7 groups left. Even channels are summed in q4 and
 * q6, and odd ones in q5 and q7. A 16-bit band is signed. */
#define Q_TAP(load, window, even, odd)                                          \
    "add r4, r12, " #window "\n" load " q1, [r4]\n vmullb.s16 q2, q1, q0\n"     \
    "vadd.i32 " #even ", " #even ", q2\n vmullt.s16 q2, q1, q0\n vadd.i32 " #odd ", " #odd ", q2\n"

#define Q_CHANNELS_OF(name, load, bytes)                                                                            \
    Q_ASSEMBLY void name(Q_UNUSED const int8_t *weights, Q_UNUSED const uint8_t *a, Q_UNUSED const uint8_t *b,      \
                         Q_UNUSED q_sum *sums, Q_UNUSED const int32_t *offsets, Q_UNUSED int32_t taps,              \
                         Q_UNUSED int32_t groups)                                                                   \
    {                                                                                                               \
        __asm__("push {r4-r7, lr}\n ldrd r5, r6, [sp, #20]\n ldr r7, [sp, #28]\n vpush {d8-d15}\n"                  \
                "1: vmov.i32 q4, #0\n vmov.i32 q5, #0\n vmov.i32 q6, #0\n vmov.i32 q7, #0\n dls lr, r6\n"           \
                "2: ldr r12, [r5], #4\n vldrb.s16 q0, [r0], #8\n" Q_TAP(load, r1, q4, q5) Q_TAP(load, r2, q6, q7)   \
                "le lr, 2b\n add r4, r3, #256\n vst20.32 {q6, q7}, [r4]\n vst21.32 {q6, q7}, [r4]\n"                \
                "vst20.32 {q4, q5}, [r3]\n vst21.32 {q4, q5}, [r3]!\n sub r5, r5, r6, lsl #2\n"                     \
                "add r1, #" #bytes "\n add r2, #" #bytes "\n subs r7, #1\n bne 1b\n"                                \
                "vpop {d8-d15}\n pop {r4-r7, pc}");                                                                 \
    }

Q_CHANNELS_OF(q_byte_channels, "vldrb.u16", 8)
Q_CHANNELS_OF(q_wide_channels, "vldrb.8", 16)

Q_INLINE void q_channel_products(const uint8_t *const *windows, const int32_t *offsets, const int8_t *weights,
                                 int32_t taps, int32_t groups, q_sum *sums, int wide)
{
    (wide ? q_wide_channels : q_byte_channels)(weights, windows[0], windows[1], sums, offsets, taps, groups);
}
#endif
