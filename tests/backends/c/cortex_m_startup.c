/* The least that starts a semihosted program on QEMU's MPS2 board: a vector table, and the FPU switched on. */
#include <stdint.h>

void _start(void);

static void reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
    _start();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack_top;
    void (*reset)(void);
} vectors = {0x20400000, reset};
