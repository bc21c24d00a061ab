// Acts that make processes and threads.

#include "actor.h"
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CHILDREN = 200 };

static int children;

static void play_child(struct block block)
{
    // A test that fails leaves nothing behind.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    children = 0;
    run(block);
    _exit(0);
}

static void await_child(int child)
{
    int status;
    MUST(waitpid(child, &status, 0) > 0 && status == 0);
}

void in_child(struct block block, int id)
{
    struct clone_args wish = {.exit_signal = SIGCHLD, .set_tid = (size_t)&id, .set_tid_size = 1};
    int child = id == 0 ? fork() : syscall(SYS_clone3, &wish, sizeof(wish));
    MUST(child >= 0);
    child == 0 ? play_child(block) : await_child(child);
}

void reap_children(int most_left)
{
    for (; children > most_left; children--)
        await_child(-1);
}

void start_child(struct block block)
{
    reap_children(MOST_CHILDREN - 1);
    int child = fork();
    MUST(child >= 0);
    if (child == 0)
        play_child(block);
    children++;
}

static void *play_thread(void *block)
{
    run(*(struct block *)block);
    return NULL;
}

void in_thread(struct block block)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, play_thread, &block) == 0 && pthread_join(thread, NULL) == 0);
}

static struct {
    struct block block;
    long left;
    pthread_t giver;
} baton;

static void *take_baton(void *unused)
{
    pthread_join(baton.giver, NULL);
    run(baton.block);
    if (baton.left == 1)
        _exit(0);
    relay(baton.block, baton.left - 1);
    return unused;
}

void relay(struct block block, long threads)
{
    pthread_t next;
    baton.block = block, baton.left = threads, baton.giver = pthread_self();
    MUST(pthread_create(&next, NULL, take_baton, NULL) == 0);
    // pthread_exit would load a library.
    syscall(SYS_exit, 0);
}

void in_vfork_child(long milliseconds)
{
    int child = vfork();
    if (child == 0) {
        paint(milliseconds);
        _exit(0);
    }
    await_child(child);
}

void spawn(char **arguments)
{
    int child;
    MUST(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0);
    await_child(child);
}
