// Many processes or threads, each of which works for 0.4 ms in each second. For the benchmark.
//
//     crowd PROCESSES THREADS    THREADS is for each process. Prints the ids; all end when the input does

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { WORK_NANOSECONDS = 400000, MICROSECONDS_A_SECOND = 1000000 };

static long cpu_nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *work(void *number)
{
    // A large step spreads the workers over the second.
    usleep((long)number * 618033 % MICROSECONDS_A_SECOND);
    for (;; sleep(1)) {
        for (long end = cpu_nanoseconds() + WORK_NANOSECONDS; cpu_nanoseconds() < end;) {
            for (volatile int round = 0; round < 10000; round++) {
            }
        }
    }
    return NULL;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    long processes = atol(arguments[1]), threads = atol(arguments[2]);
    for (long process = 0; process < processes; process++) {
        pid_t child = fork();
        if (child < 0)
            return 1;
        if (child > 0) {
            printf("%d%c", child, process + 1 < processes ? ',' : '\n');
            continue;
        }
        pthread_t thread;
        for (long number = process * threads; number < (process + 1) * threads; number++)
            pthread_create(&thread, NULL, work, (void *)number);
        getchar();
        _exit(0);
    }
    fflush(stdout);
    getchar();
}
