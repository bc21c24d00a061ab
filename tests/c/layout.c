// A program and its library, for each way to link them. Every function's name starts with CASE, so
// that one recording can hold all cases. None is static: some cases keep only exported symbols.

#include <time.h>

#define KEEP __attribute__((noipa))
#define JOIN(a, b) a##_##b
#define EXPAND(a, b) JOIN(a, b)
#define NAME(name) EXPAND(CASE, name)

// Calls `leaf` for this much CPU time. Between two files, much of that is spent in the PLT.
#define REPEAT(leaf, milliseconds)                                                                                     \
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)                               \
        for (int round = 0; round < 100000; round++)                                                                   \
    leaf()

#ifdef FAR
#define ELSEWHERE __attribute__((section(".far")))
#else
#define ELSEWHERE
#endif

void NAME(library)(void), NAME(imported)(void);

#ifndef PROGRAM_ONLY
KEEP void NAME(imported)(void)
{
    __asm__ volatile("");
}

// On some CPUs hardly an interrupt lands in a direct call of a lone return.
KEEP void NAME(exported)(void)
{
    for (volatile int step = 0; step < 8; step++) {
    }
}

KEEP ELSEWHERE void NAME(library)(void)
{
    REPEAT(NAME(exported), 100);
}
#endif

#ifndef LIBRARY_ONLY
KEEP ELSEWHERE void NAME(program)(void)
{
    REPEAT(NAME(imported), 100);
    NAME(library)();
}

int main(void)
{
    NAME(program)();
}
#endif
