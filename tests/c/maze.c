// Wanders through 1,000 functions, so that nearly each sample has a stack of its own. For the benchmarks.
//
//     maze [DEPTH DOORS THREADS]    each function calls one of DOORS others, so with 1 all stacks are the same

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))
enum { ROOMS = 1000, ROUNDS = 20000 };

static void (*const rooms[ROOMS])(int);
static _Thread_local uint64_t state = 1;
static int deepest = 24, doors = 6;

// As in a real program, one callee is far more likely than the others.
static inline __attribute__((always_inline)) void wander(int room, int depth)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    int door = __builtin_ctzll(state >> 40 | 1 << (doors - 1));
    if (depth < deepest) {
        rooms[(room * 7 + door + 1) % ROOMS](depth + 1);
        return;
    }
    for (volatile int round = 0; round < ROUNDS; round++) {
    }
}

#define TEN(EACH, n) EACH(n##0) EACH(n##1) EACH(n##2) EACH(n##3) EACH(n##4) LAST_FIVE(EACH, n)
#define LAST_FIVE(EACH, n) EACH(n##5) EACH(n##6) EACH(n##7) EACH(n##8) EACH(n##9)
#define FIFTY(EACH, n, a, b, c, d, e) TEN(EACH, n##a) TEN(EACH, n##b) TEN(EACH, n##c) TEN(EACH, n##d) TEN(EACH, n##e)
#define HUNDRED(EACH, n) FIFTY(EACH, n, 0, 1, 2, 3, 4) FIFTY(EACH, n, 5, 6, 7, 8, 9)
#define HALF(EACH, a, b, c, d, e) HUNDRED(EACH, a) HUNDRED(EACH, b) HUNDRED(EACH, c) HUNDRED(EACH, d) HUNDRED(EACH, e)
#define ALL(EACH) HALF(EACH, 10, 11, 12, 13, 14) HALF(EACH, 15, 16, 17, 18, 19)

#define DEFINE(n)                                                                                                      \
    static KEEP void room_##n(int depth)                                                                               \
    {                                                                                                                  \
        char locals[n % 16 * 16 + 1];                                                                                  \
        __asm__ volatile("" : : "r"(locals) : "memory");                                                               \
        wander(n, depth);                                                                                              \
    }
#define LIST(n) room_##n,
ALL(DEFINE)
static void (*const rooms[ROOMS])(int) = {ALL(LIST)};

static void *explore(void *unused)
{
    for (;;)
        rooms[0](1);
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t thread;
    if (count == 4) {
        deepest = atoi(arguments[1]);
        doors = atoi(arguments[2]);
        for (int more = atoi(arguments[3]) - 1; more > 0; more--)
            pthread_create(&thread, NULL, explore, NULL);
    }
    puts("ready");
    fflush(stdout);
    for (;;)
        rooms[0](1);
}
