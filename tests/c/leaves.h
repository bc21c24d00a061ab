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

// Its length varies, or a loop of leaves could fall into step with the sampler on an emulated CPU.
#define LEAF(name)                                                                                                     \
    DISTINCT void name(void)                                                                                           \
    {                                                                                                                  \
        static unsigned seed;                                                                                          \
        unsigned next = __atomic_load_n(&seed, __ATOMIC_RELAXED) * 1664525 + 1013904223;                               \
        __atomic_store_n(&seed, next, __ATOMIC_RELAXED);                                                               \
        for (unsigned left = LEAF_ROUNDS / 2 + (next >> 8) % LEAF_ROUNDS; left > 0; left--)                            \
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
