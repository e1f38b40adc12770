/* Strided copies: transposes, slices, concatenation, padding and repetition. */
#include "q_kernels.h"

#define MOST_LOOPS 8

Q_INLINE void copy_line(const uint8_t *input, uint8_t *output, int32_t count, ptrdiff_t input_step,
                        ptrdiff_t output_step, int size)
{
    ptrdiff_t i = 0;
    int j;
    for (; size == 1 && input_step == 1 && i + 8 <= count; i += 8) { /* From planes to channels last. */
        uint8_t *at = output + i * output_step;
        Q_UNROLL for (j = 0; j < 8; ++j) at[j * output_step] = input[i + j];
    }
    for (; i < count; ++i) {
        const uint8_t *from = input + i * input_step * size;
        uint8_t *to = output + i * output_step * size;
        if (size == 4) q_move(to, from, 4, (const void *)((uintptr_t)to | (uintptr_t)from));
        else q_write(to, size, 0, q_read(from, size, 0));
    }
}

void q_copy(const q_copy_layer *layer, const void *input, void *output)
{
    const int32_t last = layer->loops - 1, count = layer->counts[last], size = layer->type;
    const int32_t input_step = layer->input_steps[last], output_step = layer->output_steps[last];
    int32_t done[MOST_LOOPS] = {0}, from = 0, to = 0, loop;
    do {
        const uint8_t *source = (const uint8_t *)input + from * size;
        uint8_t *target = (uint8_t *)output + to * size;
        if (input_step == 1 && output_step == 1) memcpy(target, source, (size_t)(count * size));
        else if (size == 1) copy_line(source, target, count, input_step, output_step, 1);
        else if (size == 2) copy_line(source, target, count, input_step, output_step, 2);
        else copy_line(source, target, count, input_step, output_step, 4);
        for (loop = last - 1; loop >= 0; --loop) {
            from += layer->input_steps[loop];
            to += layer->output_steps[loop];
            if (++done[loop] < layer->counts[loop]) break;
            from -= done[loop] * layer->input_steps[loop];
            to -= done[loop] * layer->output_steps[loop];
            done[loop] = 0;
        }
    } while (loop >= 0);
}
