// Functions that only use CPU time, for programs whose samples tell their own true stack.
#pragma once

#include <stdio.h>
#include <stdlib.h>

// The function keeps its own frame and name.
#ifdef __clang__
#define DISTINCT __attribute__((noinline))
#else
#define DISTINCT __attribute__((noipa))
#endif

// About 50 µs.
#ifndef LEAF_ROUNDS
#define LEAF_ROUNDS 100000
#endif

#define LEAF(name)                                                                                                     \
    DISTINCT void name(void)                                                                                           \
    {                                                                                                                  \
        for (int round = 0; round < LEAF_ROUNDS; round++)                                                              \
            __asm__ volatile("");                                                                                      \
    }

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition);                                        \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

static inline void say_ready(void)
{
    puts("ready");
    fflush(stdout);
}

// Goes on at a line of input, or at its end.
static inline void wait_for_nudge(void)
{
    say_ready();
    getchar();
}
