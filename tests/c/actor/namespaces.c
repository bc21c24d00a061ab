// Acts that enter namespaces, as a container runtime does.

#include "actor.h"
#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void tell(const char *path, const char *text)
{
    int file = open(path, O_WRONLY);
    MUST(write(file, text, strlen(text)) > 0);
    close(file);
}

// From `files` to `root`.
static int copy_entry(const char *from, const struct stat *unused, int kind)
{
    char to[4096];
    snprintf(to, sizeof(to), "root%s", from + strlen("files"));
    kind == FTW_D ? (void)mkdir(to, 0755) : copy(from, to);
    return 0;
}

// The image has the folders `files`, `root` and `empty`.
static void enter(const char *kind, const char *image)
{
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 && chdir(image) == 0);
    if (strcmp(kind, "overlay") == 0)
        MUST(mount("none", "root", "overlay", 0, "lowerdir=files:empty") == 0);
    else
        MUST(mount("none", "root", "tmpfs", 0, NULL) == 0 && ftw("files", copy_entry, 16) == 0);
    MUST(chdir("root") == 0);
    // An initramfs cannot be left that way.
    if (syscall(SYS_pivot_root, ".", ".") == 0)
        MUST(umount2(".", MNT_DETACH) == 0);
    else
        MUST(mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0);
    MUST(chdir("/") == 0);
}

void in_container(const char *kind, const char *image, struct block block)
{
    int user = strcmp(kind, "user") == 0 ? CLONE_NEWUSER : 0;
    int child = syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | user | SIGCHLD, 0, 0, 0, 0), status;
    if (child != 0) {
        MUST(child > 0 && waitpid(child, &status, 0) > 0 && status == 0);
        return;
    }
    if (user) {
        tell("/proc/self/setgroups", "deny");
        tell("/proc/self/uid_map", "0 0 1");
        tell("/proc/self/gid_map", "0 0 1");
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    enter(kind, image);
    run(block);
    _exit(0);
}

void shift_clock(const char *direction)
{
    char offset[96];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    // No clock may go below 0.
    long seconds = strcmp(direction, "ahead") == 0 ? 100000 : -now.tv_sec;
    snprintf(offset, sizeof(offset), "monotonic %ld 500000000\nboottime %ld 0\n", seconds, seconds);
    MUST(unshare(CLONE_NEWTIME) == 0);
    tell("/proc/self/timens_offsets", offset);
    MUST(setns(open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC), CLONE_NEWTIME) == 0);
}
