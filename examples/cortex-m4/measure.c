/* Prints the instructions and the stack that one call takes, under `qemu -icount shift=0`. */
#include <stdint.h>
#include <stdio.h>

#include "torquefit.h"

#define CALLS 100
#define STACK_WORDS 16384
#define PAINT 0xA5A5A5A5u
/* One instruction takes 1 ns of the emulator's time, and the board's SysTick counts at 25 MHz. */
#define INSTRUCTIONS_PER_TICK 40
#define SYSTICK ((volatile uint32_t *)0xE000E010)

static torquefit_state state;
static float q[TORQUEFIT_JOINTS], qd[TORQUEFIT_JOINTS], third[TORQUEFIT_JOINTS];
static float result[TORQUEFIT_JOINTS], level[TORQUEFIT_JOINTS];

static int torque(void) { return torquefit_torque(&state, q, qd, third, 1e-3f, result); }

static int detect(void)
{
    int alarm;
    return torquefit_detect(&state, q, qd, third, 1e-3f, result, level, &alarm);
}

static int measure(const char *name, int (*call)(void))
{
    volatile uint32_t *stack;
    uint32_t most = 0;
    int status = 0, free_words = 0;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    stack -= STACK_WORDS;
    for (int i = 0; i < STACK_WORDS; i++) stack[i] = PAINT;
    torquefit_init(&state);
    for (int step = 0; step < CALLS; step++) {
        for (int j = 0; j < TORQUEFIT_JOINTS; j++) {
            qd[j] = 0.02f * (float)(step - 10 * j);
            q[j] = 2.5f - (float)j + 0.1f * qd[j];
            third[j] = 1.0f - qd[j];
        }
        const uint32_t before = SYSTICK[2];
        status |= call();
        const uint32_t ticks = (before - SYSTICK[2]) & 0xFFFFFF;
        if (ticks > most) most = ticks;
    }
    while (stack[free_words] == PAINT) free_words++;
    printf("%s: %lu instructions, %d bytes of stack\n", name,
           (unsigned long)most * INSTRUCTIONS_PER_TICK, 4 * (STACK_WORDS - free_words));
    return status;
}

int main(void)
{
    SYSTICK[1] = 0xFFFFFF;
    SYSTICK[0] = 5; /* Count down on the processor's clock, without interrupts. */
    if (measure("detect", detect)) return 1;
    return measure("torque", torque);
}
