/* The vocabulary of q_vector.h for Helium (Cortex-M55, M85), short of the products, which q_tiles.h has. It is written
 * with the compiler's own vectors and assembly, since arm_mve.h takes seconds to compile. Loads and stores are of
 * bytes, which need no alignment. */
#define Q_LANES 4
#define Q_TILE_VECTORS 1
#define Q_SPAN 16

typedef int32_t q_vec __attribute__((vector_size(16)));
typedef q_vec q_bytes;
typedef struct { q_vec low, high; int32_t shift, zero_point; } q_scaler;
typedef struct { uint8_t at[4]; } q_four_bytes;
typedef struct { uint8_t at[16]; } q_sixteen_bytes;

#define Q_OF_TWO(name, type, instruction)                                  \
    Q_INLINE type name(type a, type b)                                     \
    {                                                                      \
        __asm__(instruction " %q0, %q1, %q2" : "=w"(a) : "w"(a), "w"(b));  \
        return a;                                                          \
    }

Q_OF_TWO(q_add, q_vec, "vadd.i32")
Q_OF_TWO(q_mul, q_vec, "vmul.i32")
Q_OF_TWO(q_mul_high, q_vec, "vmulh.s32")
Q_OF_TWO(q_least, q_vec, "vmin.s32")
Q_OF_TWO(q_most, q_vec, "vmax.s32")
Q_OF_TWO(q_max_bytes, q_bytes, "vmax.u8")
Q_OF_TWO(q_max_words, q_bytes, "vmax.u16")

Q_INLINE q_vec q_splat(int32_t value)
{
    q_vec v;
    __asm__("vdup.32 %q0, %1" : "=w"(v) : "r"(value));
    return v;
}

Q_INLINE q_vec q_load(const void *values)
{
    q_vec v;
    __asm__("vldrb.8 %q0, [%1]" : "=w"(v) : "r"(values), "m"(*(const q_sixteen_bytes *)values));
    return v;
}

Q_INLINE q_vec q_widen(const uint8_t *quantized)
{
    q_vec v;
    __asm__("vldrb.u32 %q0, [%1]" : "=w"(v) : "l"(quantized), "m"(*(const q_four_bytes *)quantized));
    return v;
}

Q_INLINE void q_store_vec(void *values, q_vec v)
{
    __asm__("vstrb.8 %q1, [%2]" : "=m"(*(q_sixteen_bytes *)values) : "w"(v), "r"(values));
}

Q_INLINE void q_store(int32_t *values, q_vec v) { q_store_vec(values, v); }

Q_INLINE void q_store_low_bytes(uint8_t *output, q_vec v)
{
    __asm__("vstrb.32 %q1, [%2]" : "=m"(*(q_four_bytes *)output) : "w"(v), "l"(output));
}

Q_INLINE void q_store_words(uint8_t *output, q_vec v)
{
    int i;
    Q_UNROLL for (i = 0; i < 4; ++i) q_write(output, Q_U16, i, v[i]);
}

Q_INLINE q_vec q_clamp(q_vec v, q_vec low, q_vec high) { return q_least(q_most(v, low), high); }

Q_INLINE q_vec q_shift_left(q_vec v, int32_t bits)
{
    __asm__("vshl.s32 %q0, %1" : "+w"(v) : "r"(bits));
    return v;
}

#if __ARM_FEATURE_MVE & 2
typedef float q_real __attribute__((vector_size(16)));

Q_OF_TWO(q_real_mul, q_real, "vmul.f32")
Q_OF_TWO(q_real_sub, q_real, "vsub.f32")
Q_OF_TWO(q_real_least, q_real, "vminnm.f32")
Q_OF_TWO(q_real_most, q_real, "vmaxnm.f32")

Q_INLINE q_real q_real_splat(float value) { return (q_real){value, value, value, value}; }
Q_INLINE q_real q_real_load(const void *values) { return (q_real)q_load(values); }
Q_INLINE q_real q_real_div(q_real a, q_real b) { return a / b; }
Q_INLINE q_real q_real_clamp(q_real v, q_real low, q_real high) { return q_real_least(q_real_most(v, low), high); }

Q_INLINE q_real q_to_real(q_vec v)
{
    q_real real;
    __asm__("vcvt.f32.s32 %q0, %q1" : "=w"(real) : "w"(v));
    return real;
}

Q_INLINE q_vec q_round(q_real real)
{
    q_vec v;
    __asm__("vcvtn.s32.f32 %q0, %q1" : "=w"(v) : "w"(real));
    return v;
}
#else /* A core whose vectors hold only integers. */
typedef struct { float at[4]; } q_real;

#define Q_EACH_LANE(value) { q_real all; int i; for (i = 0; i < 4; ++i) all.at[i] = value; return all; }
Q_INLINE q_real q_real_splat(float value) Q_EACH_LANE(value)
Q_INLINE q_real q_real_load(const void *values) Q_EACH_LANE(q_read_float(values, i))
Q_INLINE q_real q_real_mul(q_real a, q_real b) Q_EACH_LANE(a.at[i] * b.at[i])
Q_INLINE q_real q_real_div(q_real a, q_real b) Q_EACH_LANE(a.at[i] / b.at[i])
Q_INLINE q_real q_real_sub(q_real a, q_real b) Q_EACH_LANE(a.at[i] - b.at[i])
Q_INLINE q_real q_real_clamp(q_real v, q_real a, q_real b)
    Q_EACH_LANE(q_clamp_float(v.at[i], a.at[i], b.at[i]))
Q_INLINE q_real q_to_real(q_vec v) Q_EACH_LANE((float)v[i])

Q_INLINE q_vec q_round(q_real v)
{
    return (q_vec){q_round_float(v.at[0]), q_round_float(v.at[1]), q_round_float(v.at[2]), q_round_float(v.at[3])};
}
#endif

Q_INLINE q_bytes q_load_bytes(const uint8_t *quantized) { return q_load(quantized); }

Q_INLINE void q_store_bytes(uint8_t *output, q_bytes bytes, int32_t count)
{
    if (count == 16) q_store_vec(output, bytes);
    else __asm__ volatile("dlstp.8 lr, %0\n 1: vstrb.8 %q1, [%2]\n letp lr, 1b"
                          : : "r"(count), "w"(bytes), "r"(output) : "lr", "memory");
}

Q_INLINE q_scaler q_make_scaler(const q_requantize *requantize)
{
    q_scaler scaler;
    scaler.low = q_splat(requantize->low);
    scaler.high = q_splat(requantize->high);
    scaler.shift = 32 - requantize->shift;
    scaler.zero_point = requantize->zero_point;
    return scaler;
}

Q_INLINE q_vec q_scale(q_vec acc, q_vec factors, const q_scaler *scaler)
{
#if Q_FLOAT_RESCALING
    const q_real scaled = q_real_mul(q_to_real(acc), q_real_load(&factors));
    acc = q_round(q_real_clamp(scaled, q_real_splat(-256), q_real_splat(256)));
#else
    acc = q_mul_high(acc, factors);
    __asm__("vrshl.s32 %q0, %1" : "+w"(acc) : "r"(scaler->shift));
#endif
    __asm__("vadd.i32 %q0, %q0, %1" : "+w"(acc) : "r"(scaler->zero_point));
    return acc;
}

Q_INLINE void q_store_quantized(uint8_t *output, const q_vec *quantized, int vectors, int32_t count, const q_scaler *scaler)
{
    int j;
    Q_UNROLL for (j = 0; j < vectors; ++j, output += 4, count -= 4) {
        const q_vec v = q_clamp(quantized[j], scaler->low, scaler->high);
        if (count >= 4) q_store_low_bytes(output, v);
        else __asm__ volatile("wlstp.32 lr, %0, 2f\n 1: vstrb.32 %q1, [%2]\n letp lr, 1b\n 2:"
                              : : "r"(Q_MAX(count, 0)), "w"(v), "l"(output) : "lr", "memory");
    }
}
