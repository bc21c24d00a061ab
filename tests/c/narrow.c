// A 32-bit program for x86. Read as a 64-bit frame, the arguments of spin are a return address.

__attribute__((noipa)) static void spin(void (*decoy)(void), int zero)
{
    for (volatile int round = zero; round < 50000000; round++) {
    }
}

void _start(void)
{
    const int exit = 1;
    // Only one of the two has a frame pointer that is a multiple of 8.
    spin(_start, 0);
    __asm__ volatile("push %eax");
    spin(_start, 0);
    __asm__ volatile("int $0x80" : : "a"(exit), "b"(0));
}
