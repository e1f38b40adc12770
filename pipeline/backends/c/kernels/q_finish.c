/* Requantizes one accumulator in 64 bits: the path of every layer whose q_requantize is not `quick`. */
#include "q_kernels.h"

/* Exact for |sum| < 2^48 up to one rounding, as a direct conversion is, without its library routine. */
static float to_float(int64_t sum)
{
    return (float)(int32_t)(sum >> 24) * 16777216.0f + (float)(int32_t)(sum & 0xFFFFFF);
}

void q_finish(const q_requantize *requantize, int32_t channel, int64_t sum, void *output, int32_t index)
{
    int32_t value;
    if (requantize->type == Q_FLOAT) {
        q_write_float(output, index, to_float(sum) * q_read_float(requantize->factors, channel));
        return;
    }
#if Q_FLOAT_RESCALING
    value = q_round_float(q_clamp_float(to_float(sum) * q_read_float(requantize->factors, channel), -65536, 65536));
#else
    sum *= ((const int32_t *)requantize->factors)[channel];
    if (requantize->shift > 32) { /* The rounding bit lies in the high word, which a 32-bit core shifts far sooner. */
        value = (((int32_t)(sum >> 32) >> (requantize->shift - 33)) + 1) >> 1;
    } else {
        sum = (sum + ((int64_t)1 << requantize->shift >> 1)) >> requantize->shift;
        value = (int32_t)Q_MIN(Q_MAX(sum, -65536), 65536);
    }
#endif
    value += requantize->zero_point;
    q_write(output, requantize->type, index, Q_MIN(Q_MAX(value, requantize->low), requantize->high));
}
