/* Rounds half to even, within two bounds of at most 22 bits. */

INLINE int32_t rounded_within(float value, float low, float high) {
    const float whole = (value > high ? high : value > low ? value : low) + 12582912.0f; /* Floats of this size are whole. */
    return (int32_t)whole - 12582912;
}
