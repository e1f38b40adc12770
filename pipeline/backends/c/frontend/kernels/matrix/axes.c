/* The sizes of three axes, or the distances between neighbouring values along them. */

typedef struct {
    int32_t outer, middle, inner;
} axes;

INLINE int32_t place_of(axes strides, int32_t outer, int32_t middle, int32_t inner) {
    return outer * strides.outer + middle * strides.middle + inner * strides.inner;
}
