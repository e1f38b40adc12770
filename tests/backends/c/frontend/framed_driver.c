/* framed_driver BLOCK < pcm > inputs. A block of 0 runs the recording whole; any other pushes it, twice over. */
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

static void write_input(void *file, const feature *input) { fwrite(input, sizeof *input, T_FRONTEND_OUTPUTS, file); }

static void drop_input(void *unused, const feature *input) { (void)unused, (void)input; }

static int stream_twice(const int16_t *pcm, size_t count, size_t block) {
    t_frontend_stream *stream = memset(malloc(sizeof *stream), 0x7f, sizeof *stream);
    int status = 0;
    t_frontend_reset(stream);
    for (int last = 0; last < 2; last++) {
        const FORM(sink) sink = last ? write_input : drop_input;
        for (size_t at = 0; at < count; at += block) {
            FORM(push)(stream, pcm + at, count - at < block ? count - at : block, sink, stdout);
        }
        if (last) fprintf(stderr, "%zu %ld", sizeof *stream, ftell(stdout) / ((long)sizeof(feature) * T_FRONTEND_OUTPUTS));
        status = FORM(finish)(stream, sink, stdout);
    }
    free(stream);
    return status;
}

int main(int argc, char **argv) {
    static char input[1 << 20];
    const size_t bytes = fread(input, 1, sizeof input, stdin), block = (size_t)atol(argv[argc - 1]);
    int16_t *pcm = memcpy(malloc(bytes + !bytes), input, bytes);
    t_frontend_work *work = memset(malloc(sizeof *work), 0x7f, sizeof *work);
    const int status = block ? stream_twice(pcm, bytes / 2, block)
                             : FORM(run)(work, pcm, bytes / 2, 16000, write_input, stdout);
    if (!block) fprintf(stderr, "%zu", sizeof *work);
    free(pcm);
    free(work);
    return status ? 10 + status : 0;
}
