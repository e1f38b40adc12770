/* driver MODE RATE BLOCK < samples > features. The exit status is 10 plus the front end's, unless that is 0.
 * Buffers are allocated at their exact sizes, for the address sanitizer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "t_frontend.h"

#ifdef INTEGER
typedef INTEGER feature;
#define FORM(name) t_frontend_##name##_quantized
#else
typedef float feature;
#define FORM(name) t_frontend_##name
#endif

#ifdef HAS_STREAM
/* Reads after every block, which must not disturb the stream. */
static int run_stream(const int16_t *pcm, size_t count, size_t block, feature *features) {
    t_frontend_stream *stream = malloc(sizeof *stream);
    size_t hops = 0;
    int status;
    memset(stream, 0x7f, sizeof *stream);
    t_frontend_reset(stream);
    status = FORM(read)(stream, features);
    for (size_t at = 0, blocks = 0; at < count; at += block, blocks++) {
        hops += t_frontend_push(stream, pcm + at, count - at < block ? count - at : block);
        if (blocks < 2 || at + block >= count) status = FORM(read)(stream, features);
    }
    fprintf(stderr, "%zu %zu", hops, sizeof *stream);
    free(stream);
    return status;
}
#endif

int main(int argc, char **argv) {
    static char input[1 << 22];
    const size_t bytes = fread(input, 1, sizeof input, stdin);
    const uint32_t rate = (uint32_t)atol(argv[2]);
    void *samples = memcpy(malloc(bytes + !bytes), input, bytes);
    feature *features = malloc(T_FRONTEND_OUTPUTS * sizeof *features);
    t_frontend_work *work = memset(malloc(sizeof *work), 0x7f, sizeof *work);
    int status = argc;
    if (!strcmp(argv[1], "pcm")) status = FORM(run)(work, samples, bytes / 2, rate, features);
    if (!strcmp(argv[1], "float")) status = FORM(run_f32)(work, samples, bytes / 4, rate, features);
#ifdef HAS_STREAM
    if (!strcmp(argv[1], "stream")) status = run_stream(samples, bytes / 2, (size_t)atol(argv[3]), features);
#endif
    if (status) fputs(t_frontend_message(status), stdout);
    else fwrite(features, sizeof *features, T_FRONTEND_OUTPUTS, stdout);
    fprintf(stderr, " %zu", sizeof *work);
    free(samples);
    free(features);
    free(work);
    return status ? 10 + status : 0;
}
