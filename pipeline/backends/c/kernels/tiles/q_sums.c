/* What the tiled kernels share: from a block's sums to its outputs, and from four-bit weights to bytes. */
#include "q_tiles.h"

#if Q_TILES
/* `type` and `saturating` must be constants. The second says that the clamp is the type's whole range. */
Q_INLINE void finish_one_by_one(const q_block *block, int32_t type, int saturating)
{
    const q_requantize *r = &block->layer->requantize;
    const int32_t low = saturating ? 0 : r->low, high = saturating ? (1 << 8 * type) - 1 : r->high;
    const int32_t shift = Q_FLOAT_RESCALING ? 0 : r->shift - 32, half = 1 << shift >> 1;
    const int32_t left_shift = Q_LEFT_SHIFTS ? r->left_shift : 0, zero_point = r->zero_point;
    int32_t p;
    for (p = 0; p < block->pixels; ++p) {
        const int32_t *bias = (const int32_t *)block->layer->bias + block->first;
        const q_sum *factor = (const q_sum *)r->factors + block->first;
        const q_sum *sums = block->sums + p * Q_SUM_ROW, *const end = sums + block->count;
        uint8_t *output = block->output + (p * block->layer->out_channels + block->first) * type;
        do {
            const int32_t sum = (int32_t)(((uint32_t)*sums + (uint32_t)*bias++) << left_shift);
#if Q_FLOAT_RESCALING
            const float scaled = (float)sum * q_read_float(factor++, 0);
            const int32_t value = ((void)half, q_round_float(q_clamp_float(scaled, -65536, 65536))) + zero_point;
#else
            const int32_t value = (q_high_product(sum, *factor++, half) >> shift) + zero_point;
#endif
            q_write(output, type, 0, saturating ? q_saturate(value, type) : Q_MIN(Q_MAX(value, low), high));
            output += type;
        } while (++sums != end);
    }
}

Q_INLINE void finish_any(const q_block *block)
{
    if (block->layer->requantize.type == Q_U8) finish_one_by_one(block, Q_U8, 0);
    else if (Q_WIDE_CONVS) finish_one_by_one(block, Q_U16, 0);
}

#if Q_TILES == Q_HELIUM_TILES && !Q_FLOAT_RESCALING
#if Q_LEFT_SHIFTS
#define SHIFT_LEFT "vshl.s32 q0, r7\n"
#else
#define SHIFT_LEFT
#endif

/* r0 is at the second pixel's sums, since an offset reaches only one row. r1 bias; r2 factors; r3 to r5 outputs; r6
 * the shift, r7 the left shift and r12 the zero point; q1 and q4 the clamp. */
#define PIXEL(place, output, store, bytes)                                                                \
    "vldrw.32 q0, [r0" place "\n vadd.i32 q0, q0, q2\n" SHIFT_LEFT "vmulh.s32 q0, q0, q3\n"               \
    "vrshl.s32 q0, r6\n vadd.i32 q0, q0, r12\n vmax.s32 q0, q0, q1\n vmin.s32 q0, q0, q4\n"               \
    store " q0, [" #output "], #" #bytes "\n"
#define OF_1(store, bytes) PIXEL(", #-256]", r3, store, bytes) "add r0, #16\n"
#define OF_2(store, bytes) PIXEL(", #-256]", r3, store, bytes) PIXEL("], #16", r4, store, bytes)
#define OF_3(store, bytes) PIXEL(", #256]", r5, store, bytes) OF_2(store, bytes)
#define LOOP(pixels) \
    "dlstp.32 lr, lr\n 1: vldrw.32 q2, [r1], #16\n vldrw.32 q3, [r2], #16\n" pixels \
    "letp lr, 1b\n vpop {d8-d9}\n pop {r4-r7, pc}\n"

/* `constants` are a q_requantize's members from `shift` on. */
#define FINISH(name, store, bytes)                                                                                 \
    Q_ASSEMBLY void name(Q_UNUSED const q_sum *sums, Q_UNUSED const int32_t *bias, Q_UNUSED const int32_t *factors, \
                         Q_UNUSED uint8_t *output, Q_UNUSED const int32_t *constants, Q_UNUSED int32_t pixel_bytes, \
                         Q_UNUSED int32_t count, Q_UNUSED int32_t pixels)                                          \
    {                                                                                                              \
        __asm__("push {r4-r7, lr}\n vpush {d8-d9}\n ldrd r12, r5, [sp, #36]\n ldrd r6, r7, [r12, #12]\n"           \
                "vdup.32 q1, r6\n vdup.32 q4, r7\n ldrd r6, r7, [r12]\n ldr r12, [r12, #8]\n rsb r6, r6, #32\n"    \
                "ldrd lr, r4, [sp, #44]\n cmp r4, #2\n add r4, r3, r5\n add r5, r4\n beq 2f\n blt 3f\n"            \
                LOOP(OF_3(store, bytes)) "2:" LOOP(OF_2(store, bytes)) "3:" LOOP(OF_1(store, bytes)));             \
    }

FINISH(finish_bytes, "vstrb.32", 4)
#if Q_WIDE_CONVS
FINISH(finish_words, "vstrh.32", 8)
#else
#define finish_words finish_bytes
#endif

void q_finish_sums(const q_block *block)
{
    const q_conv_layer *layer = block->layer;
    const int32_t type = Q_WIDE_CONVS ? layer->requantize.type : Q_U8, first = block->first;
    if (type == Q_U16 && (uintptr_t)block->output & 1) { /* Its stores need alignment, which the arena need not have. */
        finish_any(block);
        return;
    }
    (type == Q_U8 ? finish_bytes : finish_words)(block->sums + Q_SUM_ROW, (const int32_t *)layer->bias + first,
                                                 (const int32_t *)layer->requantize.factors + first,
                                                 block->output + first * type, &layer->requantize.shift,
                                                 layer->out_channels * type, block->count, block->pixels);
}
#else
void q_finish_sums(const q_block *block)
{
    const q_requantize *r = &block->layer->requantize;
    if (r->type == Q_U8 && !r->low && r->high == 255) finish_one_by_one(block, Q_U8, 1);
    else if (Q_WIDE_CONVS && !r->low && r->high == 65535) finish_one_by_one(block, Q_U16, 1);
    else finish_any(block);
}
#endif

void q_total_sums(const q_block *block, q_total *totals, int is_first, int is_last)
{
    const q_conv_layer *layer = block->layer;
    const int64_t *bias = (const int64_t *)layer->bias + block->first;
    int32_t p, i;
    for (p = 0; p < block->pixels; ++p) {
        for (i = 0; i < block->count; ++i, ++totals) {
            const int64_t total = (is_first ? bias[i] : *totals) + block->sums[p * Q_SUM_ROW + i];
            const int32_t channel = block->first + i;
            if (!is_last) *totals = total;
            else q_finish(&layer->requantize, channel, total, block->output, p * layer->out_channels + channel);
        }
    }
}

#if Q_FOUR_BITS
/* A vector or word of bytes holds its own weights in the low halves, and the next one's in the high halves. */
const int8_t *q_unpack(int8_t *to, const int8_t *nibbles, int32_t count)
{
#if Q_TILES == Q_HELIUM_TILES
    int8_t *at = to;
    __asm__ volatile("dls lr, %[turns]\n"
                     "1: vldrb.8 q0, [%[from]], #16\n vshr.s8 q1, q0, #4\n vstrb.8 q1, [%[to], #16]\n"
                     "vshl.i8 q0, q0, #4\n vshr.s8 q0, q0, #4\n vstrb.8 q0, [%[to]], #32\n le lr, 1b"
                     : [from] "+&r"(nibbles), [to] "+&r"(at)
                     : [turns] "r"(count >> 5)
                     : "lr", "q0", "q1", "memory");
#else
    /* These hold each weight plus 8. Adding 120 more carries nowhere, and leaves only the sign to flip. */
    const q_sum *from = (const q_sum *)(const void *)nibbles;
    q_sum *at = (q_sum *)(void *)to, *const end = at + (count >> 2);
    do {
        const uint32_t word = (uint32_t)*from++;
        *at++ = (int32_t)(((word & 0x0F0F0F0Fu) + 0x78787878u) ^ 0x80808080u);
        *at++ = (int32_t)(((word >> 4 & 0x0F0F0F0Fu) + 0x78787878u) ^ 0x80808080u);
    } while (at != end);
#endif
    return to;
}
#endif
#endif
