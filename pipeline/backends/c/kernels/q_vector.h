/* One vocabulary for every instruction set, so that each kernel is written once.
 *
 * q_vec, q_real      Q_LANES 32-bit integers, or floats.
 * q_dot              adds four inputs (q_quad) times four weights (q_weights) to each lane.
 * q_scale            applies a q_requantize whose `quick` is set, short of the clamp.
 * q_store_quantized  clamps up to four vectors and stores their first `count` bytes.
 * spans              Q_SPAN neighbouring bytes, whose sums fill Q_SPAN_VECTORS vectors in an order that suits the
 *                    instruction set. A q_repeat makes a span cycle through fewer channels than it has bytes.
 * Q_TILE_*           how many vectors of channels, by how many pixels, the registers hold. */
#ifndef Q_VECTOR_H
#define Q_VECTOR_H

#include "q_kernels.h"

#if defined(Q_AVX512)
#include "q_avx512.h"
#elif defined(Q_AVX2)
#include "q_avx2.h"
#elif defined(Q_NEON)
#include "q_neon.h"
#elif defined(Q_HELIUM)
#include "q_helium.h"
#else
#include "q_scalar.h"
#endif

#define Q_SPAN_VECTORS (Q_SPAN / Q_LANES)

/* Ends a loop's use of a sum. Without this, GCC carries each sum through the loop twice, in two vector types. */
Q_INLINE q_vec q_settle(q_vec sum)
{
#if defined(__GNUC__) && defined(Q_AVX512)
    __asm__ volatile("" : "+v"(sum));
#elif defined(__GNUC__) && defined(Q_AVX2)
    __asm__ volatile("" : "+x"(sum));
#endif
    return sum;
}

Q_INLINE void q_store_vector(uint8_t *output, q_vec quantized, int32_t count, const q_scaler *scaler)
{
    q_store_quantized(output, &quantized, 1, count, scaler);
}

Q_INLINE q_vec q_load_factor(const q_requantize *requantize, int32_t index)
{
    int32_t bits;
    q_move(&bits, (const uint8_t *)requantize->factors + 4 * index, 4, NULL);
    return q_splat(bits);
}

#endif
