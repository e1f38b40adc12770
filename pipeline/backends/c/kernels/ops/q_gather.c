/* Look-ups by index: embeddings, and rearrangements that no nested loops can make. */
#include "q_operators.h"

static int32_t position(const q_gather_layer *layer, const void *indices, int32_t i)
{
    const int32_t length = layer->length;
    const int32_t index = layer->index_type == Q_FLOAT
        ? (int32_t)q_clamp_float(q_read_float(indices, i), (float)-length, (float)length)
        : q_read(indices, layer->index_type, i) - layer->index_zero;
    return index < 0 ? Q_MAX(index + length, 0) : Q_MIN(index, length - 1);
}

void q_gather(const q_gather_layer *layer, const void *input, const void *indices, void *output)
{
    const int32_t bytes = layer->item_bytes;
    int32_t block, i;
    for (i = 0; i < layer->count; ++i) {
        const uint8_t *item = (const uint8_t *)input + position(layer, indices, i) * bytes;
        for (block = 0; block < layer->blocks; ++block) {
            memcpy((uint8_t *)output + (block * layer->count + i) * bytes, item + block * layer->length * bytes, (size_t)bytes);
        }
    }
}
