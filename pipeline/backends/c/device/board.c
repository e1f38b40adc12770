/* Starts a semihosted program under QEMU, and turns a timer into a count of instructions. With -icount every
 * instruction takes the same virtual time, which is no shorter than a tick, so counts are exact. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define STACK_WORDS 8192
#define PAINT 0xA5C3A5C3u
#define TICKS_A_WRAP 4294967296.0

#ifdef __riscv
#define READ_TICKS(to) __asm__ volatile(".insn i 0x73, 2, %0, x0, -1278" : "=r"(to)) /* minstret */
#define READ_SECONDS() (REGISTER(0x0200BFF8) / 10000000) /* mtime, at 10 MHz */
#define INSTRUCTIONS_A_SECOND 1e9
#define COUNT_DOWN(turns) __asm__ volatile("1: addi %0, %0, -1\n\tbnez %0, 1b" : "+r"(turns))
#define READ_STACK(to) __asm__ volatile("mv %0, sp" : "=r"(to))
#else
#define READ_TICKS(to) ((to) = REGISTER(BOARD_FPGA + 0x18))
#define READ_SECONDS() REGISTER(BOARD_FPGA + 0x10)
#define INSTRUCTIONS_A_SECOND (1e9 / 128)
#define COUNT_DOWN(turns) __asm__ volatile(".syntax unified\n1: subs %0, #1\n\tbne 1b" : "+l"(turns) : : "cc")
#define READ_STACK(to) __asm__ volatile("mov %0, sp" : "=r"(to))

void _start(void);

static void reset(void)
{
#ifdef __ARM_FP
    REGISTER(0xE000ED88) |= 0xFu << 20; /* FPU and Helium on. */
#endif
#ifdef __ARM_ARCH_6M__
    REGISTER(0xE000ED14) |= 1u << 3; /* The board has a Cortex-M3: make it refuse unaligned words, as an M0 does. */
#endif
    __asm__ volatile("dsb; isb");
    _start();
}

static void fault(void)
{
    puts("the processor faulted");
    exit(3);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack_top;
    void (*handlers[3])(void);
} vectors = {0x20040000, {reset, fault, fault}};

/* The library's own version fails on the AN547, where QEMU puts the stack below the program. */
void *_sbrk(int bytes)
{
    static char heap[1 << 20] __attribute__((aligned(8)));
    static unsigned used;
    if (used + bytes > sizeof heap) return (void *)-1;
    used += bytes;
    return heap + used - bytes;
}
#endif

static double ticks_each = 1, overhead;

__attribute__((noinline)) void board_now(board_time *time)
{
    READ_TICKS(time->ticks);
    time->seconds = READ_SECONDS();
}

static double rounded(double value) { return (double)(int64_t)(value + 0.5); }

/* The ticks wrap within minutes of virtual time, and the seconds say how often. */
double board_instructions(const board_time *start, const board_time *end)
{
    const double ticks = end->ticks - start->ticks;
    const double roughly = (end->seconds - start->seconds) * INSTRUCTIONS_A_SECOND * ticks_each;
    return rounded((ticks + rounded((roughly - ticks) / TICKS_A_WRAP) * TICKS_A_WRAP) / ticks_each) - overhead;
}

/* The ticks of 2 * turns instructions, and of a few more that do not depend on `turns`. */
__attribute__((noinline)) static double spin(uint32_t turns)
{
    board_time start, end;
    board_now(&start);
    COUNT_DOWN(turns);
    board_now(&end);
    return end.ticks - start.ticks;
}

void board_calibrate(void)
{
    const double base = spin(1);
    board_time start, end;
    ticks_each = rounded((spin(100001) - base) / 200) / 1000;
    if (ticks_each < 1 || rounded((spin(61729) - base) / ticks_each) != 123456) {
        puts("QEMU's timer does not count instructions");
        exit(3);
    }
    board_now(&start);
    board_now(&end);
    overhead = board_instructions(&start, &end);
}

__attribute__((noinline)) uint32_t board_stack_bytes(void (*work)(void))
{
    volatile uint32_t *top;
    uint32_t words;
    READ_STACK(top);
    for (words = STACK_WORDS; words; --words) *(top - words) = PAINT;
    work();
    for (words = STACK_WORDS; words && *(top - words) == PAINT; --words) {}
    return 4 * words;
}
