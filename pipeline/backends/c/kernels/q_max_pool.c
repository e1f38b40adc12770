/* Max pooling. Input and output share an encoding. */
#include "q_vector.h"
#include "q_window.h"

#if defined(Q_DSP) || defined(Q_HELIUM)
#define HAS_MAX_WORDS 1
#else
#define HAS_MAX_WORDS 0
#define q_max_words q_max_bytes
#endif

/* `type` must be a constant. */
Q_INLINE void pool_spans(const uint8_t *input, const q_patch *patch, int32_t channels, uint8_t *output, int32_t type)
{
    const int32_t bytes = channels * type, column_step = patch->column_step * type;
    int32_t first, y, x;
    for (first = 0; first < bytes; first += Q_SPAN) {
        const uint8_t *corner = input + patch->first * type + first;
        q_bytes largest = q_load_bytes(corner);
        for (y = 0; y < patch->rows; ++y) {
            const uint8_t *row = corner + y * patch->row_step * type;
            for (x = 0; x < patch->columns; ++x) {
                const q_bytes next = q_load_bytes(row + x * column_step);
                largest = type == Q_U8 ? q_max_bytes(largest, next) : q_max_words(largest, next);
            }
        }
        q_store_bytes(output + first, largest, Q_MIN(Q_SPAN, bytes - first));
    }
}

static void pool_words(const void *input, const q_patch *patch, int32_t channels, void *output)
{
    int32_t channel, y, x;
    for (channel = 0; channel < channels; ++channel) {
        int32_t largest = 0;
        for (y = 0; y < patch->rows; ++y) {
            for (x = 0; x < patch->columns; ++x) {
                const int32_t at = patch->first + channel + y * patch->row_step + x * patch->column_step;
                largest = Q_MAX(largest, q_read(input, Q_U16, at));
            }
        }
        q_write(output, Q_U16, channel, largest);
    }
}

void q_max_pool(const q_window *window, const void *input, void *output)
{
    const q_window w = *window;
    uint8_t *pixel = output;
    int32_t image, y, x;
    for (image = 0; image < w.images; ++image) {
        for (y = 0; y < w.out_height; ++y) {
            const q_reach rows = q_rows(&w, y);
            for (x = 0; x < w.out_width; ++x, pixel += w.channels * w.type) {
                const q_patch patch = q_make_patch(&w, image, rows, q_columns(&w, x));
                if (w.type == Q_U8) pool_spans(input, &patch, w.channels, pixel, Q_U8);
                else if (HAS_MAX_WORDS) pool_spans(input, &patch, w.channels, pixel, Q_U16);
                else pool_words(input, &patch, w.channels, pixel);
            }
        }
    }
}
