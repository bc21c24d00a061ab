// `refuse WHAT COMMAND...` runs a command under a seccomp filter that refuses one step of making a ring.
// `refuse WHAT` has a ring of its own first, and then forks: the child cannot make one, and goes on with a task.
#define _GNU_SOURCE
#include <awaitscope.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "leaves.h"

// A call is refused if `argument & mask == value`.
static const struct refusal {
    const char *name;
    unsigned call, argument, mask, value;
} refusals[] = {
    {"memfd", SYS_memfd_create, 0, 0, 0},
    {"size", SYS_ftruncate, 0, 0, 0},
    {"seals", SYS_fcntl, 1, ~0u, F_ADD_SEALS},
    {"mmap", SYS_mmap, 3, MAP_SHARED, MAP_SHARED},
    {"header", SYS_mprotect, 1, ~0u, 0x50000 + (16 << 20)},
    {"slots", SYS_mprotect, 1, ~0u, 512 * 128},
    {"lanes", SYS_mprotect, 1, ~0u, 256 << 10},
    {"advice", SYS_madvise, 0, 0, 0},
};

static void refuse(const struct refusal *it)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, it->call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * it->argument),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, it->mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, it->value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof(steps) / sizeof(*steps), steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void count_up(void *count)
{
    awaitscope_will_wait_on(AWAITSCOPE_DELAY);
    ++*(int *)count;
}

static void fork_in_task(void *child)
{
    *(pid_t *)child = fork();
}

static int go_on_after_fork(void)
{
    awaitscope_task inherited, own;
    pid_t child;
    int polls = 0, status = 0;
    awaitscope_task_begin(&inherited);
    awaitscope_poll(&inherited, fork_in_task, &child);
    for (int round = 0; round < 1000; round++) {
        awaitscope_task_begin(&own);
        awaitscope_task_wake(&inherited);
        awaitscope_poll(&inherited, count_up, &polls);
        awaitscope_poll(&own, count_up, &polls);
        awaitscope_task_end(&own);
    }
    awaitscope_task_end(&inherited);
    CHECK(polls == 2000 && child >= 0 && (child == 0 || waitpid(child, &status, 0) == child));
    return status != 0;
}

int main(int count, char **arguments)
{
    CHECK(count > 1);
    int is_known = strcmp(arguments[1], "nothing") == 0;
    for (size_t index = 0; index < sizeof(refusals) / sizeof(*refusals); index++) {
        if (strcmp(arguments[1], refusals[index].name) == 0) {
            refuse(&refusals[index]);
            is_known = 1;
        }
    }
    CHECK(is_known);
    if (count == 2)
        return go_on_after_fork();
    execvp(arguments[2], arguments + 2);
    return 127;
}
