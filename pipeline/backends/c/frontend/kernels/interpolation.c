/* Linear interpolation between half-sample centres, without anti-aliasing. */

typedef struct {
    int64_t left, right;
    float share; /* The right one's. */
} neighbours;

/* `step` is input values per output value. The place is rounded to float, as it was in calibration. */
static neighbours neighbours_of(int64_t index, double step, int64_t length) {
    const float place = (float)(((double)index + 0.5) * step - 0.5);
    neighbours pair;
    pair.left = place < 0.0f ? 0 : (int64_t)place;
    pair.share = place < 0.0f ? 0.0f : place - (float)pair.left;
    if (pair.left >= length) pair.left = length - 1;
    pair.right = pair.left + 1 < length ? pair.left + 1 : pair.left;
    return pair;
}

static float blend(float left, float right, float share) { return left * (1.0f - share) + right * share; }
