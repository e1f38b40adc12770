/* Runs an export's test vectors, with its own test bench to read and compare the files. It prints each one's cost. */
#define main model_run_main
#include "model_run.c"
#undef main

#include "board.h"

static board_time marks[STEPS + 1], end;
static int marked;

void q_trace(const void *buffer, size_t bytes)
{
    (void)buffer, (void)bytes;
    board_now(&marks[++marked]);
}

static void infer(void)
{
    marked = 0;
    board_now(marks);
    INFER(arena);
    board_now(&end);
}

int main(void)
{
    FILE *input = fopen("test/input.f32", "rb"), *expected = fopen("test/expected.f32", "rb");
    int i;
    board_calibrate();
    if (!input || !expected) return refuse("test/", "cannot be read");
    RESET(arena);
    puts("kernels " Q_TARGET);
    while (read_inputs(input) == 1) {
        printf("stack %lu\n", (unsigned long)board_stack_bytes(infer));
        printf("differences %ld\n", count_differences(expected));
        printf("instructions %.0f\n", board_instructions(marks, &end));
        for (i = 0; i < marked; ++i) printf("step %.0f\n", board_instructions(marks + i, marks + i + 1));
    }
    return 0;
}
