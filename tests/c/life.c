// life PLUGIN [MILLISECONDS IN A DEEP STACK]
//
// Waits for a line, or the end of its input, then does all that can happen to a process in turn.

#include "burn.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static KEEP void *late_thread(void *unused)
{
    burn(200);
    return unused;
}

static KEEP void use_plugin(const char *path)
{
    void (*work)(void) = dlsym(dlopen(path, RTLD_NOW), "plugin_work");
    work();
}

static KEEP void in_child(void)
{
    burn(200);
}

static KEEP void after_exec(void)
{
    burn(200);
}

static KEEP void read_zeros(void)
{
    static char zeros[1 << 20];
    int file = open("/dev/zero", O_RDONLY);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end && read(file, zeros, sizeof(zeros)) > 0;) {
    }
}

static KEEP void handler(int signal)
{
    (void)signal;
    burn(200);
}

static KEEP void interrupted(void)
{
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
}

static KEEP void recurse(int depth, void (*leaf)(void))
{
    depth > 1 ? recurse(depth - 1, leaf) : leaf();
}

static long deep_milliseconds = 200;

static KEEP void deep(void)
{
    burn(deep_milliseconds);
}

static KEEP void too_deep(void)
{
    burn(100);
}

int main(int count, char **arguments)
{
    if (count == 1) {
        after_exec();
        return 7;
    }
    if (count > 2)
        deep_milliseconds = atol(arguments[2]);
    puts("ready");
    fflush(stdout);
    getchar();

    pthread_t thread;
    pthread_create(&thread, NULL, late_thread, NULL);
    pthread_join(thread, NULL);
    use_plugin(arguments[1]);
    read_zeros();
    interrupted();
    recurse(900, deep);
    recurse(5000, too_deep);
    if (fork() == 0) {
        in_child();
        return 0;
    }
    wait(NULL);
    return execl(arguments[0], arguments[0], NULL);
}
