// Two threads on one CPU that wake each other, for the benchmark. Each line of input has the number of round
// trips, and 1 if they are to be made inside continuations. The answer is the CPU nanoseconds of one switch.

#define _GNU_SOURCE
#include <awaitscope.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct player {
    int from, to;
};

static int round_trips, is_async;

static void play(void *argument)
{
    const struct player *player = argument;
    char ball = 0;
    for (int trip = 0; trip < round_trips; trip++) {
        if (read(player->from, &ball, 1) != 1 || write(player->to, &ball, 1) != 1)
            abort();
    }
}

static void *start(void *player)
{
    awaitscope_frame running = {.address = play};
    if (is_async)
        awaitscope_resume(&running, play, player);
    else
        play(player);
    return NULL;
}

static double cpu_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void)
{
    cpu_set_t one;
    int there[2], back[2];
    CPU_ZERO(&one);
    CPU_SET(0, &one);
    if (sched_setaffinity(0, sizeof(one), &one) || pipe(there) || pipe(back) || write(back[1], "", 1) != 1)
        abort();
    setlinebuf(stdout);
    puts("ready");
    while (scanf("%d %d", &round_trips, &is_async) == 2) {
        pthread_t other;
        double before = cpu_nanoseconds();
        pthread_create(&other, NULL, start, &(struct player){there[0], back[1]});
        start(&(struct player){back[0], there[1]});
        pthread_join(other, NULL);
        printf("%f\n", (cpu_nanoseconds() - before) / (2 * round_trips));
    }
}
