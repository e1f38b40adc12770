/* Linear interpolation between half-sample centres, without anti-aliasing. */

typedef struct {
    int32_t left, right;
    weight share; /* The right one's. */
} neighbours;

/* A place among `length` inputs, at whole + part / parts, and the step to the next output's. */
typedef struct {
    int32_t length, whole, whole_step;
    uint32_t part, part_step, parts, per_part;
} cursor;

static cursor cursor_at(int64_t index, int32_t length, int32_t outputs) {
    const uint32_t parts = 2 * (uint32_t)outputs;
    const int64_t one_further = (2 * index + 1) * length + outputs;
    return (cursor){length, (int32_t)(one_further / parts) - 1, length / outputs, (uint32_t)(one_further % parts),
                    2 * (uint32_t)(length % outputs), parts, UINT32_MAX / parts};
}

INLINE neighbours next_neighbours(cursor *at) {
    neighbours pair = {0, 0, 0};
    if (at->whole >= 0) {
#ifdef POINT
        pair.left = at->whole;
        pair.share = (weight)(at->part * at->per_part >> 8);
#else
        const float place = (float)at->whole + (float)at->part / (float)at->parts; /* Rounded, as it was in calibration. */
        pair.left = (int32_t)place;
        pair.share = place - (float)pair.left;
#endif
    }
    if (pair.left >= at->length) pair.left = at->length - 1;
    pair.right = pair.left + (pair.left + 1 < at->length);
    at->whole += at->whole_step;
    at->part += at->part_step;
    if (at->part >= at->parts) {
        at->part -= at->parts;
        at->whole++;
    }
    return pair;
}

INLINE real blend(real left, real right, weight share) { return left + times(right - left, share); }
