// Spends its time in CASE_inlined, which only debug info can name, inside CASE_outer. Then it calls
// THEN, which is the outer function of a library made from this file.

#include <stdio.h>

#include "burn.h"

#define JOIN(a, b) a##_##b
#define EXPAND(a, b) JOIN(a, b)
#define NAME(name) EXPAND(CASE, name)

void THEN(void) __attribute__((weak));

static inline __attribute__((always_inline)) void NAME(inlined)(void)
{
    burn(60); // The tests know this line's number.
}

KEEP void NAME(outer)(void)
{
    NAME(inlined)();
}

// With an argument, it first waits for a line.
int main(int count, char **arguments)
{
    if (count > 1) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    NAME(outer)();
    if (THEN)
        THEN();
}
