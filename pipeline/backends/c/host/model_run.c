/* Runs the exported model from a command line. It is a test bench and an example, and no part of the firmware, so a
 * project that compiles the whole folder gets nothing from it. Q_MODEL_RUN asks for it, and so does a test bench that
 * includes this file with `main` renamed. */
#if !defined(Q_MODEL_RUN) && !defined(main)
typedef int model_run_is_left_out; /* C forbids an empty file. */
#else

#include "model_run_base.h"
#include "q_kernels.h"

/* An input or output. Files hold floats, which are converted here for a model that takes or gives integers. */
typedef struct {
    void *values;
    int32_t count, type, lowest, zero_point;
    float scale;
} port;

#include "model_run_ports.h"

static Q_ALIGNED uint8_t arena[RUN_ARENA_SIZE];

static void set_value(const port *p, int32_t index, float value)
{
    const float low = (float)(p->lowest - p->zero_point), high = low + (p->type == Q_U8 ? 255.0f : 65535.0f);
    if (p->type == Q_FLOAT) q_write_float(p->values, index, value);
    else q_write(p->values, p->type, index, q_round_float(q_clamp_float(value / p->scale, low, high)) + p->zero_point);
}

static float get_value(const port *p, int32_t index)
{
    if (p->type == Q_FLOAT) return q_read_float(p->values, index);
    return (float)((q_read(p->values, p->type, index) ^ -p->lowest) + p->lowest - p->zero_point) * p->scale;
}

/* Returns 1 for a whole sample, 0 at the end of the file, and -1 for part of a sample. */
static int read_inputs(FILE *file)
{
    float chunk[256];
    int32_t first, i;
    int n;
    for (n = 0; n < RUN_INPUTS; ++n) {
        for (first = 0; first < ports[n].count; first += 256) {
            const int32_t count = Q_MIN(256, ports[n].count - first);
            const size_t bytes = fread(chunk, 1, 4 * (size_t)count, file);
            if (bytes != 4 * (size_t)count) return n || first || bytes || ferror(file) ? -1 : 0;
            for (i = 0; i < count; ++i) set_value(&ports[n], first + i, chunk[i]);
        }
    }
    return 1;
}

static void write_outputs(FILE *file)
{
    int32_t i;
    int n;
    for (n = RUN_INPUTS; n < RUN_PORTS; ++n) {
        for (i = 0; i < ports[n].count; ++i) {
            const float value = get_value(&ports[n], i);
            fwrite(&value, 4, 1, file);
        }
    }
}

static long count_differences(FILE *file)
{
    long differences = 0;
    int32_t i;
    int n;
    for (n = RUN_INPUTS; n < RUN_PORTS; ++n) {
        for (i = 0; i < ports[n].count; ++i) {
            const float value = get_value(&ports[n], i);
            float expected;
            if (fread(&expected, 4, 1, file) != 1) ++differences;
            else if (value == value || expected == expected) differences += value != expected;
        }
    }
    return differences;
}

/* Runs every sample of one file, carrying any state, and writes or checks the other file. */
static int run_tensors(const char *input_path, const char *output_path, int checking)
{
    FILE *input, *output;
    long samples = 0, differences = 0;
    int status, failed;
    if (!checking && is_same_file(input_path, output_path)) return refuse(output_path, "it is also the input");
    if (!(input = fopen(input_path, "rb"))) return refuse(input_path, "cannot be read");
    if (!(output = fopen(output_path, checking ? "rb" : "wb"))) {
        fclose(input);
        return refuse(output_path, checking ? "cannot be read" : "cannot be written");
    }
    for (; (status = read_inputs(input)) == 1; ++samples) {
        INFER(arena);
        if (checking) differences += count_differences(output);
        else write_outputs(output);
    }
    if (checking && getc(output) != EOF) ++differences;
    failed = ferror(output);
    fclose(input);
    if (fclose(output) || failed) return refuse(output_path, checking ? "cannot be read" : "cannot be written");
    if (status < 0 || !samples) return refuse(input_path, "its size is not a whole number of float32 inputs");
    if (!checking) return DONE;
    printf("%s: %ld samples on " Q_TARGET ", ", differences ? "FAILED" : "passed", samples);
    printf("%ld values differ\n", differences);
    return differences ? MISMATCH : DONE;
}

static double now(void)
{
#ifdef HAS_POSIX
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#else
    return (double)clock() / CLOCKS_PER_SEC;
#endif
}

static double time_inference(void)
{
    const double start = now();
    INFER(arena);
    return now() - start;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int bench(void)
{
    static double seconds[2001];
    double total = 0;
    size_t runs;
    int32_t i;
    int n;
    for (n = 0; n < RUN_INPUTS; ++n) {
        for (i = 0; i < ports[n].count; ++i) set_value(&ports[n], i, (float)(i % 61) / 61.0f);
    }
    INFER(arena);
    for (runs = 0; runs < 2001 && (runs < 9 || total < 0.5); ++runs) total += seconds[runs] = time_inference();
    qsort(seconds, runs, sizeof *seconds, compare_times);
    printf(Q_TARGET ", median of %d runs, microseconds per inference: %.2f\n", (int)runs, 1e6 * seconds[runs / 2]);
    return DONE;
}

#ifdef Q_TRACE
void q_trace(const void *buffer, size_t bytes) { fwrite(buffer, 1, bytes, stdout); }
#endif

/* Quantini's own way in. After a line that names the kernels, each request is a count, the state and the inputs.
 * A count of 0 asks for the outputs and the new state; any other, for the seconds that so many inferences take. */
static int serve(void)
{
    uint32_t repeats;
#ifdef _WIN32 /* Its text mode would change line ends, and stop at the byte 26. */
    if (_setmode(_fileno(stdin), _O_BINARY) < 0 || _setmode(_fileno(stdout), _O_BINARY) < 0) return WRONG_USE;
#endif
    puts(Q_TARGET);
    while (!fflush(stdout) && fread(&repeats, 4, 1, stdin) == 1) {
        if (fread(arena, 1, RUN_STATE_SIZE, stdin) != RUN_STATE_SIZE || read_inputs(stdin) != 1) return WRONG_USE;
        INFER(arena);
        if (!repeats) {
            write_outputs(stdout);
            fwrite(arena, 1, RUN_STATE_SIZE, stdout);
        }
        for (; repeats; --repeats) {
            const double seconds = time_inference();
            fwrite(&seconds, sizeof seconds, 1, stdout);
        }
    }
    return DONE;
}

#if defined(CHAIN) || defined(FEATURES)
#include "model_run_wav.h"
#include "model_run_serve.h"
#endif

#if defined(CHAIN)
#include "model_run_chain.h"
#elif defined(FEATURES)
#include "model_run_summary.h"

static void add_features(void *unused, const float *features)
{
    (void)unused;
    add_to_answer(features, (size_t)ports[0].count);
}

static const char *hear_features(const clip *audio)
{
    const int status = FEATURES(audio->samples, audio->count, audio->rate ? audio->rate : FEATURES_RATE, add_features);
    return status ? FEATURES_MESSAGE(status) : NULL;
}

static void infer_on(void *unused, const float *features)
{
    int32_t i;
    (void)unused;
    for (i = 0; i < ports[0].count; ++i) set_value(&ports[0], i, features[i]);
    INFER(arena);
    note_outputs(&ports[RUN_INPUTS]);
}

static int classify(const char *path)
{
    int status;
    clip audio;
    const char *problem = read_wav(path, &audio);
    if (problem) return refuse(path, problem);
    RESET(arena);
    seen.frames = 0;
    status = FEATURES(audio.samples, audio.count, audio.rate, infer_on);
    free(audio.samples);
    if (status) return refuse(path, FEATURES_MESSAGE(status));
    for (; *path; ++path) putchar((unsigned char)*path < ' ' ? '?' : *path);
    print_summary(&ports[RUN_INPUTS], (double)audio.count / audio.rate);
    return DONE;
}
#else
static int classify(const char *path)
{
    return refuse(path, "this export has no audio front end: use --tensors, with the input that the header describes");
}
#endif

#if defined(FEATURES) && defined(SOUND_RATE)
static void add_sound(void *unused, const float *features)
{
    int32_t i;
    (void)unused;
    for (i = 0; i < ports[0].count; ++i) set_value(&ports[0], i, features[i]);
    INFER(arena);
    for (i = 0; i < ports[RUN_INPUTS].count; ++i) {
        const float sample = get_value(&ports[RUN_INPUTS], i) / FEATURES_SCALE;
        add_to_answer(&sample, 1);
    }
}

static const char *hear_sound(const clip *audio)
{
    const int status = FEATURES(audio->samples, audio->count, audio->rate, add_sound);
    if (answer.count > audio->count) answer.count = audio->count;
    return status ? FEATURES_MESSAGE(status) : NULL;
}
#endif

#include "model_run_sound.h"

int main(int argc, char **argv)
{
    int i, status = DONE;
    RESET(arena);
    if (argc == 4 && !strcmp(argv[1], "--tensors")) return run_tensors(argv[2], argv[3], 0);
    if (argc == 4 && !strcmp(argv[1], "--check")) return run_tensors(argv[2], argv[3], 1);
    if (argc == 2 && !strcmp(argv[1], "--bench")) return bench();
    if (argc == 2 && !strcmp(argv[1], "--serve")) return serve();
    if (argc == 4 && !strcmp(argv[1], "--wav")) return run_wav(argv[2], argv[3]);
#if defined(CHAIN)
    if (argc == 2 && !strcmp(argv[1], "--serve-audio")) return serve_audio("chain", hear_chain);
#elif defined(FEATURES)
    if (argc == 2 && !strcmp(argv[1], "--serve-audio")) return serve_audio("features", hear_features);
#else
    if (argc == 2 && !strcmp(argv[1], "--serve-audio")) return puts("nothing") < 0;
#endif
    if (argc < 2 || !strncmp(argv[1], "--", 2) || !strcmp(argv[1], "-h")) {
        const int asked = argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"));
        fputs("usage: model_run FILE.wav...                  each file's label and largest output's index, or its values\n"
              "       model_run --wav IN.wav OUT.wav         audio to audio, aligned with its input\n"
              "       model_run --tensors IN.f32 OUT.f32     float32 inputs to outputs, without the front end\n"
              "       model_run --check IN.f32 EXPECTED.f32  the same, compared with known outputs\n"
              "       model_run --bench                      the network's microseconds per inference\n",
              asked ? stdout : stderr);
        return asked ? DONE : WRONG_USE;
    }
    for (i = 1; i < argc; ++i) {
        if (classify(argv[i]) != DONE) status = WRONG_USE;
    }
    return status;
}
#endif
