/* What `model_run FILE.wav` says of the first output: a class, a regressor's values, or a detector's peaks. */

#define MOST_SHOWN 16

static struct {
    long frames, peak_frames[MOST_SHOWN];
    float peaks[MOST_SHOWN];
    double total;
} seen;

static void note_outputs(const port *p)
{
    int32_t i;
    for (i = 0; i < Q_MIN(p->count, MOST_SHOWN); ++i) {
        if (seen.frames && !(get_value(p, i) > seen.peaks[i])) continue;
        seen.peaks[i] = get_value(p, i);
        seen.peak_frames[i] = seen.frames;
    }
    seen.total = (seen.frames++ ? seen.total : 0) + get_value(p, 0);
}

/* The time is the end of that frame's share of the recording. */
static void print_peak(int32_t index, double seconds)
{
    printf("%g at %.2f s", seen.peaks[index], seconds * (double)(seen.peak_frames[index] + 1) / (double)seen.frames);
}

static void print_each(const port *p, double seconds)
{
    int32_t i;
    fputs(seen.frames > 1 ? " [peaks: " : " [", stdout);
    for (i = 0; i < p->count; ++i) {
        printf("%s%s%s", !i ? "" : seen.frames > 1 ? ", " : " ", LABEL((int)i), *LABEL((int)i) ? " " : "");
        if (seen.frames > 1) print_peak(i, seconds);
        else printf("%g", get_value(p, i));
    }
    putchar(']');
}

/* With several outputs, the line ends in the index of the last frame's largest. */
static void print_summary(const port *p, double seconds)
{
    int32_t i, best = 0;
    for (i = 1; i < p->count; ++i) {
        if (get_value(p, i) > get_value(p, best)) best = i;
    }
    if (p->count > 1) {
        if (*LABEL((int)best)) printf(" %s", LABEL((int)best));
        if (p->count <= MOST_SHOWN && (seen.frames > 1 || !*LABEL((int)best))) print_each(p, seconds);
        printf(" %ld\n", (long)best);
    } else if (seen.frames > 1) {
        printf(" mean %g, peak ", seen.total / (double)seen.frames);
        print_peak(0, seconds);
        printf(", last %g\n", get_value(p, 0));
    } else {
        printf(" %g\n", get_value(p, 0));
    }
}
