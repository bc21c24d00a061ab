// Blocks inside continuations, and outside them. It speaks as the blocking scene of tests/scenes does.

#include <awaitscope.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

static sem_t began;

NAMED static void app_outer(void)
{
}
NAMED static void app_inner(void)
{
}

static long microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Unlike usleep, this leaves the frame pointer alone.
NAMED static void nap(long nanoseconds)
{
    struct timespec length = {.tv_nsec = nanoseconds};
    syscall(SYS_nanosleep, &length, NULL);
}

NAMED static void app_sleeps(void *total)
{
    long start = microseconds();
    nap(100000000);
    *(long *)total += microseconds() - start;
}

NAMED static void app_hangs(void *unused)
{
    (void)unused;
    sem_post(&began);
    for (;;)
        pause();
}

static void resume(awaitscope_function *function, void *argument)
{
    awaitscope_frame outer = {.address = app_outer};
    awaitscope_frame inner = {.caller = &outer, .address = app_inner};
    awaitscope_frame running = {.caller = &inner, .address = function};
    awaitscope_resume(&running, function, argument);
}

static void *hang(void *unused)
{
    resume(app_hangs, unused);
    return NULL;
}

int main(void)
{
    pthread_t thread;
    setlinebuf(stdout);
    sem_init(&began, 0, 0);
    pthread_create(&thread, NULL, hang, NULL);
    sem_wait(&began);
    puts("ready");
    while (getchar() != EOF) {
        long total = 0;
        for (int round = 0; round < 10; round++) {
            resume(app_sleeps, &total);
            nap(120000000);
        }
        printf("app_sleeps %ld\ndone\n", total);
    }
}
