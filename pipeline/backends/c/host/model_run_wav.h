/* Reads a WAV file as mono floats in -1..1: PCM of 8 to 32 bits or floats, with a plain or an extensible header. */

typedef struct {
    float *samples;
    size_t count;
    uint32_t rate;
} clip;

typedef struct {
    uint32_t code, channels, bytes;
} wav_format;

enum { WAV_PCM = 1, WAV_FLOAT = 3, WAV_EXTENSIBLE = 0xFFFE };

static uint32_t little_endian(const uint8_t *bytes, uint32_t count)
{
    uint32_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static float decode(const uint8_t *bytes, const wav_format *format)
{
    double wide;
    float single;
    if (format->code == WAV_PCM && format->bytes == 1) return (float)(*bytes - 128) / 128.0f;
    if (format->code == WAV_PCM) {
        return (float)(int32_t)(little_endian(bytes, format->bytes) << (32 - 8 * format->bytes)) / 2147483648.0f;
    }
    if (format->bytes == 4) return *(float *)memcpy(&single, bytes, 4);
    memcpy(&wide, bytes, 8);
    return (float)wide;
}

static int is_readable(const wav_format *format)
{
    if (format->code == WAV_FLOAT) return format->channels && (format->bytes == 4 || format->bytes == 8);
    return format->code == WAV_PCM && format->channels && format->bytes >= 1 && format->bytes <= 4;
}

static int read_frame(FILE *file, const wav_format *format, float *mean)
{
    uint8_t bytes[8];
    uint32_t channel;
    *mean = 0;
    for (channel = 0; channel < format->channels; ++channel) {
        if (fread(bytes, format->bytes, 1, file) != 1) return 0;
        *mean += decode(bytes, format);
    }
    *mean /= (float)format->channels;
    return 1;
}

/* Trusts the frames that are there, not the size in the header. */
static const char *read_frames(FILE *file, const wav_format *format, uint32_t size, clip *audio)
{
    const size_t claimed = size / (format->channels * format->bytes);
    size_t room = 0;
    float sample;
    while (audio->count < claimed && read_frame(file, format, &sample)) {
        if (!(sample - sample == 0)) return "it holds a sample that is not finite";
        if (audio->count == room) {
            float *grown = realloc(audio->samples, (room = 2 * room + 16384) * sizeof *grown);
            if (!grown) return "out of memory";
            audio->samples = grown;
        }
        audio->samples[audio->count++] = sample;
    }
    return audio->count ? NULL : "it holds no samples";
}

static const char *read_chunks(FILE *file, clip *audio)
{
    wav_format format = {0, 0, 0};
    uint8_t head[12], body[26];
    if (fread(head, 12, 1, file) != 1 || memcmp(head, "RIFF", 4) || memcmp(head + 8, "WAVE", 4)) {
        return "not a WAV file";
    }
    while (fread(head, 8, 1, file) == 1) {
        const uint32_t size = little_endian(head + 4, 4);
        size_t taken = 0;
        if (!memcmp(head, "data", 4)) {
            if (!is_readable(&format)) return "its samples are neither PCM nor float";
            return read_frames(file, &format, size, audio);
        }
        if (!memcmp(head, "fmt ", 4) && (taken = fread(body, 1, size < sizeof body ? size : sizeof body, file)) >= 16) {
            format.code = little_endian(body, 2);
            if (format.code == WAV_EXTENSIBLE && taken == sizeof body) format.code = little_endian(body + 24, 2);
            format.channels = little_endian(body + 2, 2);
            format.bytes = (little_endian(body + 14, 2) + 7) / 8;
            audio->rate = little_endian(body + 4, 4);
        }
        if (size > 0x7FFFFFFE || fseek(file, (long)(size - taken + size % 2), SEEK_CUR)) break;
    }
    return "it has no data chunk";
}

/* Returns what is wrong, or NULL: the caller then frees the samples. */
static const char *read_wav(const char *path, clip *audio)
{
    FILE *file = fopen(path, "rb");
    const char *problem;
    if (!file) return "cannot be read";
    audio->samples = NULL;
    audio->count = audio->rate = 0;
    problem = read_chunks(file, audio);
    fclose(file);
    if (problem) free(audio->samples);
    return problem;
}
