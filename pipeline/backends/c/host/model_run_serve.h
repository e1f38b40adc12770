/* Quantini's own way in for audio. After a line that says what comes out, each request is a rate, a count and so many
 * float samples. The answer is a status, a size in bytes, and floats or else a message. A rate of 0 is the model's own. */

static struct {
    float *values;
    size_t count, room;
    int failed;
} answer;

static void add_to_answer(const float *values, size_t count)
{
    if (!answer.failed && answer.count + count > answer.room) {
        float *grown = realloc(answer.values, (answer.room = 2 * (answer.count + count)) * sizeof *grown);
        if (grown) answer.values = grown;
        answer.failed = !grown;
    }
    if (answer.failed || !count) return;
    memcpy(answer.values + answer.count, values, count * sizeof *values);
    answer.count += count;
}

/* `hear` adds to the answer, and returns what is wrong or NULL. */
static int serve_audio(const char *greeting, const char *(*hear)(const clip *audio))
{
    uint32_t head[2];
    int status = DONE;
#ifdef _WIN32
    if (_setmode(_fileno(stdin), _O_BINARY) < 0 || _setmode(_fileno(stdout), _O_BINARY) < 0) return WRONG_USE;
#endif
    puts(greeting);
    while (status == DONE && !fflush(stdout) && fread(head, 4, 2, stdin) == 2) {
        clip audio;
        audio.rate = head[0];
        audio.count = head[1];
        audio.samples = malloc(audio.count * sizeof *audio.samples + 1);
        if (audio.samples && fread(audio.samples, sizeof *audio.samples, audio.count, stdin) == audio.count) {
            const char *problem;
            answer.count = 0;
            problem = hear(&audio);
            if (answer.failed) problem = "out of memory";
            head[0] = problem != NULL;
            head[1] = (uint32_t)(problem ? strlen(problem) : answer.count * sizeof *answer.values);
            fwrite(head, 4, 2, stdout);
            if (head[1]) fwrite(problem ? (const void *)problem : answer.values, 1, head[1], stdout);
        } else {
            status = WRONG_USE;
        }
        free(audio.samples);
    }
    free(answer.values);
    return status;
}
