/* Rescales one sum in 64 bits: the path of every layer whose q_rescale is not `quick`. */
#include "q_kernels.h"

/* Exact for |sum| < 2^48 up to one rounding, as a direct conversion is, without its library routine. */
static float to_float(int64_t sum)
{
    return (float)(int32_t)(sum >> 24) * 16777216.0f + (float)(int32_t)(sum & 0xFFFFFF);
}

void q_finish(const q_rescale *rescale, int32_t channel, int64_t sum, void *output, int32_t index)
{
    int64_t code;
    if (rescale->type == Q_FLOAT) {
        q_write_float(output, index, to_float(sum) * q_read_float(rescale->factors, channel));
        return;
    }
#if Q_FLOAT_RESCALING
    code = q_round_float(q_clamp_float(to_float(sum) * q_read_float(rescale->factors, channel), -65536, 65536));
#else
    code = (sum * ((const int32_t *)rescale->factors)[channel] + ((int64_t)1 << rescale->shift >> 1)) >> rescale->shift;
#endif
    code += rescale->zero_point;
    q_write(output, rescale->type, index, (int32_t)Q_MIN(Q_MAX(code, rescale->low), rescale->high));
}
