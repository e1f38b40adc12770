/* Runs a chain on noise, and prints each block's cost. NAME, HEADER, BLOCK, OUTPUT_BLOCK and BLOCKS are given. */
#include <stdio.h>

#include "board.h"
#include HEADER

#define JOINED(first, second) first##second
#define OWN(name, function) JOINED(name, function)

static NAME chain;
static int16_t samples[BLOCK + OUTPUT_BLOCK];
static board_time start, end;

static void process(void)
{
    board_now(&start);
#if OUTPUT_BLOCK
    OWN(NAME, _process)(&chain, samples, samples + BLOCK);
#else
    OWN(NAME, _process)(&chain, samples);
#endif
    board_now(&end);
}

int main(void)
{
    uint32_t noise = 1;
    int block, i;
    board_calibrate();
    OWN(NAME, _reset)(&chain);
    for (block = 0; block < BLOCKS; ++block) {
        for (i = 0; i < BLOCK; ++i) samples[i] = (int16_t)((int32_t)((noise = noise * 1664525u + 1013904223u) >> 20) - 2048);
        printf("stack %lu\n", (unsigned long)board_stack_bytes(process));
        printf("instructions %.0f\n", board_instructions(&start, &end));
    }
    return 0;
}
