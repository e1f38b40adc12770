/* Values beyond the edges. Before a b c, REFLECT puts c b a, and MINUS_ONE_REFLECT puts c b. */

typedef enum { BORDER_CONSTANT, BORDER_REPLICATE, BORDER_REFLECT, BORDER_MINUS_ONE_REFLECT, BORDER_WRAP } border;

/* The index whose value stands at `index`, or -1 for the constant. */
static int64_t border_index(border kind, int64_t index, int64_t length) {
    int64_t period;
    if (index >= 0 && index < length) return index;
    if (kind == BORDER_CONSTANT || !OTHER_BORDERS) return -1;
    if (kind == BORDER_REPLICATE || length == 1) return index < 0 ? 0 : length - 1;
    period = kind == BORDER_WRAP ? length : kind == BORDER_REFLECT ? 2 * length : 2 * length - 2;
    index %= period;
    if (index < 0) index += period;
    return index < length ? index : period - index - (kind == BORDER_REFLECT);
}

/* Reads samples that may lie before or after the waveform. */
static void read_extended(wave *signal, int64_t index, int32_t count, border kind, real constant, real *out) {
    while (count) {
        const int64_t from = border_index(kind, index, signal->length);
        const int64_t run = index < 0 ? -index : index < signal->length ? signal->length - index : count;
        int32_t taken = run < count ? (int32_t)run : count;
        if (from < 0) for (int32_t i = 0; i < taken; i++) out[i] = constant;
        else signal->read(signal, from, taken = from == index ? taken : 1, out);
        index += taken;
        out += taken;
        count -= taken;
    }
}
