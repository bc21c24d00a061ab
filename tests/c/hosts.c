// `hosts SCENE LIBRARY...`: a program with the static SDK that loads libraries.
#include <awaitscope.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "leaves.h"

LEAF(in_host)
LEAF(in_spawned_by_guest)
LEAF(in_spawned_by_library)

typedef void calls_back(void (*callback)(void));

static calls_back *guest_poll;
static awaitscope_task task;

static void *load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    return library;
}

DISTINCT void app_spawn(void)
{
    awaitscope_task_end(&task);
    awaitscope_task_begin(&task);
}

DISTINCT void app_of_guest(void *unused)
{
    (void)unused;
    for (int round = 0; round < 10; round++)
        in_spawned_by_guest();
}

DISTINCT void app_called_by_guest(void)
{
    awaitscope_task inner;
    awaitscope_task_begin(&inner);
    awaitscope_poll(&inner, app_of_guest, NULL);
    awaitscope_task_end(&inner);
}

// The guest's task only happens to run inside this one.
DISTINCT void app_polled(void *unused)
{
    (void)unused;
    for (int round = 0; round < 20; round++)
        in_host();
    guest_poll(app_called_by_guest);
}

static void two_rings(const char *path, int host_is_idle)
{
    wait_for_nudge();
    app_spawn();
    void *library = load(path);
    ((void (*)(void))dlsym(library, "app_guest_spawn"))();
    guest_poll = dlsym(library, "guest_poll");
    for (;;)
        host_is_idle ? guest_poll(NULL) : awaitscope_poll(&task, app_polled, NULL);
}

DISTINCT void app_of_library(void *unused)
{
    (void)unused;
    in_spawned_by_library();
}

DISTINCT void app_replace_library(char **paths)
{
    wait_for_nudge();
    void *library = load(paths[0]);
    calls_back *first = dlsym(library, "app_first_library");
    first(app_spawn);
    dlclose(library);
    calls_back *second = dlsym(load(paths[1]), "app_other_library");
    CHECK(second == first);
    second(app_spawn);
    for (;;)
        awaitscope_poll(&task, app_of_library, NULL);
}

static void count(void *calls)
{
    ++*(int *)calls;
}

// The thread ends, and the process forks, after the library that they have used is closed.
static void *use_and_close(void *path)
{
    int calls = 0, status = -1;
    void *library = load(path);
    ((__typeof__(awaitscope_poll) *)dlsym(library, "awaitscope_poll"))(NULL, count, &calls);
    CHECK(calls == 1 && dlclose(library) == 0);
    if (fork() == 0)
        _exit(0);
    CHECK(wait(&status) > 0 && status == 0);
    return NULL;
}

static int rings(void)
{
    char line[512];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof(line), maps))
        found += strstr(line, " 00000000 ") && strstr(line, "/memfd:awaitscope");
    fclose(maps);
    return found;
}

int main(int count, char **arguments)
{
    CHECK(count > 2);
    if (strcmp(arguments[1], "replace") == 0)
        app_replace_library(arguments + 2);
    if (strcmp(arguments[1], "close") != 0)
        two_rings(arguments[2], strcmp(arguments[1], "idle") == 0);
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, use_and_close, arguments[2]) == 0 && pthread_join(thread, NULL) == 0);
    }
    // Ours, and the library's one.
    CHECK(rings() == 2);
}
