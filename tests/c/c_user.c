// `c_user SCENE [MILLISECONDS [family]]`: a plain C runtime on the SDK's C ABI. With a time, it forks.
// Each leaf is reached by one path alone.
#define _GNU_SOURCE
#include <awaitscope.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "leaves.h"

LEAF(in_poll)
LEAF(in_first)
LEAF(in_middle)
LEAF(in_last)
LEAF(in_parent)
LEAF(in_child)
LEAF(in_inherited)

struct continuation {
    awaitscope_frame frame;
    awaitscope_function *function;
    struct continuation *caller;
};

static void return_from(struct continuation *done)
{
    struct continuation *next = done->caller;
    CHECK(awaitscope_transfer(done, &next->frame, next->function, next));
    CHECK(!awaitscope_transfer(done, &next->frame, next->function, next));
}

DISTINCT void app_first(void *self)
{
    in_first();
    return_from(self);
}

DISTINCT void app_middle(void *self)
{
    in_middle();
    return_from(self);
}

DISTINCT void app_last(void *self)
{
    (void)self;
    in_last();
}

DISTINCT void app_start_chain(void)
{
    awaitscope_function *functions[] = {app_first, app_middle, app_last};
    struct continuation chain[3];
    awaitscope_task task;
    awaitscope_task_begin(&task);
    memset(chain, 0, sizeof(chain));
    for (int index = 0; index < 3; index++) {
        chain[index].function = functions[index];
        chain[index].frame.address = (const void *)(uintptr_t)functions[index];
        chain[index].frame.task = &task;
        if (index < 2) {
            chain[index].caller = &chain[index + 1];
            chain[index].frame.caller = &chain[index + 1].frame;
        }
    }
    awaitscope_resume(&chain[0].frame, app_first, &chain[0]);
    awaitscope_task_end(&task);
}

DISTINCT void app_polled(void *unused)
{
    (void)unused;
    in_poll();
    app_start_chain();
}

// Defines a function that begins a task.
#define SPAWNER(name)                                                                                                  \
    DISTINCT void name(awaitscope_task *task)                                                                          \
    {                                                                                                                  \
        awaitscope_task_begin(task);                                                                                   \
    }

SPAWNER(app_spawn)
SPAWNER(app_spawn_in_parent)
SPAWNER(app_spawn_in_child)

static long milliseconds;
static int child_is_recorded;

DISTINCT void app_parent(void *unused)
{
    (void)unused;
    in_parent();
}

DISTINCT void app_child(void *unused)
{
    (void)unused;
    in_child();
}

// An agent finds a new process's ring at a sample, and has told the sampler a few heartbeats later.
static void run_until_joined(void)
{
    char line[512];
    uintptr_t ring = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (!ring && fgets(line, sizeof(line), maps))
        ring = strstr(line, "/memfd:awaitscope") ? strtoul(line, NULL, 16) : 0;
    CHECK(ring && fclose(maps) == 0);
    while (*(volatile uint64_t *)(ring + 128) < 4) {
    }
}

static clock_t after_milliseconds(void)
{
    return clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
}

// Each side's next task gets the same origin, each in a table of its own.
DISTINCT void app_fork(void *child)
{
    awaitscope_task task;
    pid_t id = *(pid_t *)child = fork();
    CHECK(id >= 0);
    if (id == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (id != 0 || child_is_recorded)
        run_until_joined();
    for (clock_t end = after_milliseconds(); id == 0 && child_is_recorded && clock() < end;)
        in_inherited();
    (id ? app_spawn_in_parent : app_spawn_in_child)(&task);
    for (clock_t end = after_milliseconds(); clock() < end;)
        awaitscope_poll(&task, id ? app_parent : app_child, NULL);
    awaitscope_task_end(&task);
}

int main(int count, char **arguments)
{
    awaitscope_task task;
    pid_t child;
    int status = 0;
    CHECK(count > 1 && awaitscope_abi_version() >= AWAITSCOPE_ABI_VERSION);
    if (strcmp(arguments[1], "veteran") == 0) {
        // Past these, a spawn without an agent notes only its site.
        for (int spawn = 0; spawn < 1024; spawn++) {
            app_spawn(&task);
            awaitscope_task_end(&task);
        }
        app_spawn(&task);
        say_ready();
    } else {
        wait_for_nudge();
        app_spawn(&task);
    }
    while (count == 2)
        awaitscope_poll(&task, app_polled, NULL);

    milliseconds = atol(arguments[2]);
    child_is_recorded = count > 3;
    if (strcmp(arguments[1], "fork-inside") == 0)
        awaitscope_poll(&task, app_fork, &child);
    else
        app_fork(&child);
    CHECK(child == 0 || waitpid(child, &status, 0) == child);
    return status != 0;
}
