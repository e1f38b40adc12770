/* `--wav`: writes what the model makes of one WAV file to another, as 16-bit PCM. */

#ifdef SOUND_RATE
static void put_bytes(FILE *file, uint32_t value, int count)
{
    for (; count; --count, value >>= 8) putc((int)(value & 0xFF), file);
}

/* Returns how many samples were clipped. */
static unsigned long put_wav(FILE *file, const float *samples, uint32_t count, uint32_t rate)
{
    unsigned long clipped = 0;
    uint32_t i;
    fputs("RIFF", file), put_bytes(file, 36 + 2 * count, 4), fputs("WAVEfmt ", file), put_bytes(file, 16, 4);
    put_bytes(file, WAV_PCM, 2), put_bytes(file, 1, 2), put_bytes(file, rate, 4), put_bytes(file, 2 * rate, 4);
    put_bytes(file, 2, 2), put_bytes(file, 16, 2), fputs("data", file), put_bytes(file, 2 * count, 4);
    for (i = 0; i < count; ++i) {
        const float value = samples[i] * 32768.0f, inside = value > 32767.0f ? 32767.0f : value > -32768.0f ? value : -32768.0f;
        const float whole = inside + 12582912.0f; /* Floats of this size are whole numbers. */
        clipped += inside != value;
        put_bytes(file, (uint32_t)((int32_t)whole - 12582912), 2);
    }
    return clipped;
}

static int run_wav(const char *input_path, const char *output_path)
{
    unsigned long clipped;
    int failed;
    clip audio;
    FILE *output;
    const char *problem = read_wav(input_path, &audio);
    if (problem) return refuse(input_path, problem);
    problem = is_same_file(input_path, output_path) ? "it is also the output" : hear_sound(&audio);
    free(audio.samples);
    if (!problem && answer.failed) problem = "out of memory";
    if (!problem && answer.count > 0x7FFFFF00) problem = "its result is too long for a WAV file";
    if (problem) return refuse(input_path, problem);
    if (!(output = fopen(output_path, "wb"))) return refuse(output_path, "cannot be written");
    clipped = put_wav(output, answer.values, (uint32_t)answer.count, SOUND_RATE ? SOUND_RATE : audio.rate);
    failed = ferror(output);
    if (fclose(output) || failed) return refuse(output_path, "cannot be written");
    if (clipped) fprintf(stderr, "model_run: %s: %lu samples were clipped\n", output_path, clipped);
    return DONE;
}
#else
static int run_wav(const char *input_path, const char *output_path)
{
    (void)output_path, (void)is_same_file;
    return refuse(input_path, "this export does not turn audio into audio");
}
#endif
