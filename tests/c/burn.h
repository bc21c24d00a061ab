#pragma once

#include <time.h>

#define KEEP __attribute__((noipa))

#ifndef BURN_LINKAGE
#define BURN_LINKAGE static
#endif

// Uses this much of the thread's CPU time, however busy the machine is.
BURN_LINKAGE KEEP void burn(long milliseconds)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int round = 0; round < 100000; round++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < milliseconds);
}
