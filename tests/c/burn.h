#pragma once

#include <time.h>

#define KEEP __attribute__((noipa))

#ifndef BURN_LINKAGE
#define BURN_LINKAGE static
#endif

// A paused virtual machine takes no samples, yet its pause can count as the thread's CPU time.
#define LONGEST_ROUND_MICROSECONDS 50000

// Uses this much of the thread's CPU time, however busy or fast the machine is. 0 is a tenth of one.
BURN_LINKAGE KEEP void burn(long milliseconds)
{
    long left = milliseconds ? 1000 * milliseconds : 100;
    struct timespec last, now;
    for (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &last); left > 0; last = now) {
        for (volatile int round = 0; round < 100000; round++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        long used = (now.tv_sec - last.tv_sec) * 1000000 + (now.tv_nsec - last.tv_nsec) / 1000;
        left -= used < LONGEST_ROUND_MICROSECONDS ? used : LONGEST_ROUND_MICROSECONDS;
    }
}
