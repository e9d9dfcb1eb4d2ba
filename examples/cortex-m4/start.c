/* Starts a program on the emulated board. Its output and exit status reach the host by semihosting.
 * The emulator loads the data and clears the memory, which a real board's start-up code must do. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

extern char stack_top[];
void initialise_monitor_handles(void);
int main(void);

void reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: switch the floating-point unit on. */
    __asm__ volatile("dsb\n isb");
    initialise_monitor_handles();
    const int status = main();
    fflush(stdout);
    _exit(status);
}

static void fault(void) { _exit(99); }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
