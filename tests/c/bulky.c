// Spins two calls deep, and has over 1 MiB of unwind rules. VARIANT changes nothing but the size of a frame.

#include <stdio.h>

#define KEEP __attribute__((noipa))

__asm__(".text; .rept 60000; .cfi_startproc; nop; .cfi_endproc; .endr");

static KEEP void inner(void)
{
    for (volatile int round = 0; round < 100000; round++) {
    }
}

static KEEP void outer(void)
{
    char locals[VARIANT * 32];
    __asm__ volatile("" : : "r"(locals) : "memory");
    for (;;)
        inner();
}

int main(void)
{
    puts("ready");
    fflush(stdout);
    outer();
}
