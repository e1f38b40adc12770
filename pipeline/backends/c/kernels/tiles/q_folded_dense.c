/* Convolutions and matrix products from 8 bits to 8 bits with the DSP extension: 28 instructions for 32 products.
 *
 * Widening a word of four weights usually takes two instructions and two registers. Here it takes one of each. Two
 * weights are stored as the 16-bit number 256 * w0 + w1, whose low byte is w1, and
 *     (256 * w0 + w1) * x0  +  w1 * (256 * (x1 - 128) + 255 - x0)  =  256 * (w0 * x0 + w1 * x1)  -  32513 * w1.
 * The second bracket is the two input bytes with some bits flipped. The bias takes out the last term, and the shift
 * the factor of 256, so this serves layers whose sums fit 24 bits.
 *
 * Each pair of channels is stored as two biases, then the weights, then two factors. */
#include "q_tiles.h"

#if Q_TILES == Q_DSP_TILES
#define BIASES "ldr r10, [r0], #4\n ldr r11, [r0], #4\n"
#define STEP(first_half, second_half) \
    "ldr r12, [r0], #4\n ldr lr, [r0], #4\n" first_half "sxtb16 r12, r12\n sxtb16 lr, lr\n" second_half

#define FACTORS \
    "ldr r2, [r0], #4\n ldr r3, [r0], #4\n ldr r12, " Q_ARGUMENT(1) "\n ldr lr, " Q_ARGUMENT(2) "\n"
#define SCALE(a, b)                                                                                       \
    "smmla " #a ", " #a ", r2, r12\n smmla " #b ", " #b ", r3, r12\n asr " #a ", lr\n asr " #b ", lr\n"   \
    "usat " #a ", #8, " #a "\n usat " #b ", #8, " #b "\n"

#define ARGUMENTS                                                                                              \
    Q_UNUSED const void *weights, Q_UNUSED const uint8_t *patches, Q_UNUSED uint8_t *output,                   \
    Q_UNUSED uint8_t *end, Q_UNUSED int32_t steps, Q_UNUSED int32_t offset, Q_UNUSED int32_t shift,            \
    Q_UNUSED int32_t pixel_bytes

Q_ASSEMBLY void run_tile(ARGUMENTS)
{
    Q_PAIRS(BIASES, STEP(Q_FIRST_OF_4, Q_HALF_OF_4), STEP(Q_HALF_OF_4, Q_HALF_OF_4),
            FACTORS SCALE(r4, r5) SCALE(r6, r7) SCALE(r8, r9) SCALE(r10, r11)
            "ldr r1, " Q_RESULT "\n ldr r2, " Q_ARGUMENT(3) "\n add r3, r2, r2, lsl #1\n"
            "strb r6, [r1, r2]\n strb r8, [r1, r2, lsl #1]\n strb r10, [r1, r3]\n strb r4, [r1], #1\n"
            "strb r7, [r1, r2]\n strb r9, [r1, r2, lsl #1]\n strb r11, [r1, r3]\n strb r5, [r1], #1\n");
}

Q_ASSEMBLY void run_pixel(ARGUMENTS)
{
    Q_PAIRS(BIASES, STEP(Q_HALF_OF_1, Q_HALF_OF_1), STEP(Q_HALF_OF_1, Q_HALF_OF_1),
            FACTORS SCALE(r10, r11) "ldr r1, " Q_RESULT "\n strb r10, [r1], #1\n strb r11, [r1], #1\n");
}

Q_INLINE q_quad folded_quad(const uint8_t *input)
{
    const int32_t word = q_load(input);
    q_quad quad;
    __asm__("uxtb16 %0, %1" : "=r"(quad.even) : "r"(word));
    quad.odd = word ^ (int32_t)0x80FF80FF;
    return quad;
}

void q_folded_dense(const q_conv_layer *layer, const q_band *band)
{
    const q_tiling *t = layer->tiling;
    const int32_t channels = layer->out_channels, shift = layer->requantize.shift - 32;
    const int32_t offset = (layer->requantize.zero_point << shift) + (1 << shift >> 1);
    int32_t group, left;
    for (group = 0; group < layer->groups; ++group) {
        const int8_t *weights = (const int8_t *)layer->weights + group * t->group_weight_bytes;
        uint8_t *output = band->output + group * t->group_outputs;
        q_cursor cursor = q_start(band, group * t->group_input_bytes);
        for (left = band->rows * band->columns; t->pixels > 1 && left >= 4; left -= 4, output += 4 * channels) {
            Q_GATHER(layer, &cursor, band->work, 4, folded_quad);
            run_tile(weights, band->work, output, output + t->group_outputs, t->steps, offset, shift, channels);
        }
        for (; left; --left, output += channels) {
            Q_GATHER(layer, &cursor, band->work, 1, folded_quad);
            run_pixel(weights, band->work, output, output + t->group_outputs, t->steps, offset, shift, channels);
        }
    }
    q_clamp_band(layer, band);
}
#endif
