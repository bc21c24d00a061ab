// stacks MILLISECONDS CASE...
//
// Waits for a line, then stays in each kind of stack for that much CPU time. CASE_1 calls CASE_2,
// and so on, so a sample that skips or invents a caller shows it. The functions are short, so that
// many samples land in their first and last instructions.

#define _GNU_SOURCE
#include "leaves.h"
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")
#define TIMES(count) for (int turn = 0; turn < (count); turn++)
#define STEP(name, ...)                                                                                                \
    DISTINCT void name(void)                                                                                           \
    {                                                                                                                  \
        __VA_ARGS__;                                                                                                   \
        USE(#name);                                                                                                    \
    }

STEP(leaf_3)
STEP(leaf_2, leaf_3())
STEP(leaf_1, TIMES(10000) leaf_2())

LEAF(huge_4)
STEP(huge_3, char frame[300 << 10]; USE(frame); huge_4())
STEP(huge_2, char frame[300 << 10]; USE(frame); huge_3())
STEP(huge_1, huge_2())

static volatile int bytes = 1000;

STEP(alloca_3, USE(alloca(bytes)))
STEP(alloca_2, USE(alloca(bytes)); alloca_3())
STEP(alloca_1, TIMES(10000) alloca_2())

STEP(aligned_4, _Alignas(256) char frame[64]; USE(frame))
// With both, GCC keeps the caller's stack pointer in the frame.
STEP(aligned_3, _Alignas(64) char frame[64]; USE(frame); USE(alloca(bytes)); aligned_4())
// It is found by that stack pointer.
STEP(aligned_2, aligned_3())
STEP(aligned_1, _Alignas(128) char frame[64]; USE(frame); TIMES(10000) aligned_2())

STEP(clock_2, struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now))
STEP(clock_1, TIMES(1000) clock_2())

// In a dynamic program, most of this is the PLT.
STEP(plt_2, USE(labs(bytes)))
STEP(plt_1, TIMES(1000) plt_2())

static int zeros;
static char block[1 << 16];

STEP(kernel_2, USE(read(zeros, block, sizeof(block))); USE(getppid()))
STEP(kernel_1, TIMES(20) kernel_2())

DISTINCT int callback_2(const void *left, const void *right)
{
    return *(const char *)left - *(const char *)right;
}

STEP(callback_1, TIMES(2000) block[turn] = turn * 37; qsort(block, 2000, 1, callback_2))

#ifdef __GLIBC__
// On aarch64 it calls strlen with its own return address in another register.
STEP(search_2, USE(rawmemchr(block, 0)))
#else
STEP(search_2, USE(strlen(block)))
#endif
STEP(search_1, memset(block, 1, 4000); block[4000] = 0; TIMES(1000) search_2())

static void handle(int signal, void (*handler)(int), int flags)
{
    CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL) == 0);
}

LEAF(signal_3)
static DISTINCT void signal_2(int signal)
{
    signal_3();
}
STEP(signal_1, raise(SIGUSR1))

LEAF(alternate_3)
static DISTINCT void alternate_2(int signal)
{
    alternate_3();
}
STEP(alternate_1, raise(SIGUSR2))

// The signal interrupts a leaf, whose return address may be in no memory but the signal's frame.
static volatile sig_atomic_t waiting;

STEP(timer_3, TIMES(4000000) USE(turn))
static void on_timer(int signal)
{
    if (waiting)
        timer_3();
    waiting = 0;
}
STEP(timer_2, for (waiting = 1; waiting;))

static void tick_every(long microseconds)
{
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}
STEP(timer_1, tick_every(2000); timer_2(); tick_every(0))

STEP(thread_2, TIMES(20000) USE(turn))
static DISTINCT void *thread_1(void *unused)
{
    thread_2();
    return unused;
}
STEP(create_1, pthread_t thread; CHECK(pthread_create(&thread, NULL, thread_1, NULL) == 0); pthread_join(thread, NULL))

STEP(fork_1, if (fork() == 0) _exit(0); wait(NULL))

static long milliseconds_used(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define CASE(name) {#name, name##_1}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {CASE(leaf),     CASE(huge),   CASE(alloca), CASE(aligned),   CASE(clock), CASE(plt),    CASE(kernel),
             CASE(callback), CASE(search), CASE(signal), CASE(alternate), CASE(timer), CASE(create), CASE(fork)};

int main(int count, char **arguments)
{
    zeros = open("/dev/zero", O_RDONLY);
    CHECK(sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL) == 0);
    handle(SIGUSR1, signal_2, 0);
    handle(SIGUSR2, alternate_2, SA_ONSTACK);
    handle(SIGALRM, on_timer, SA_ONSTACK);
    wait_for_nudge();
    for (int word = 2; word < count; word++) {
        size_t at = 0;
        while (strcmp(cases[at].name, arguments[word]) != 0)
            CHECK(++at < sizeof(cases) / sizeof(*cases));
        for (long end = milliseconds_used() + atol(arguments[1]); milliseconds_used() < end;)
            cases[at].run();
    }
}
