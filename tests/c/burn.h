#pragma once

#include <time.h>

#define KEEP __attribute__((noipa))

#ifndef BURN_LINKAGE
#define BURN_LINKAGE static
#endif

// Uses this much of the thread's CPU time, however busy or fast the machine is. 0 is a tenth of one.
BURN_LINKAGE KEEP void burn(long milliseconds)
{
    long microseconds = milliseconds ? 1000 * milliseconds : 100;
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int round = 0; round < 100000; round++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < microseconds);
}
