/* What a program under QEMU can measure of itself. */
#include <stdint.h>

typedef struct { uint32_t ticks, seconds; } board_time;

/* Call this first. It exits with 3 unless a loop of known length is counted exactly. */
void board_calibrate(void);

void board_now(board_time *time);

/* A whole number. It is a double because small C libraries print no 64-bit integers. */
double board_instructions(const board_time *start, const board_time *end);

uint32_t board_stack_bytes(void (*work)(void));
