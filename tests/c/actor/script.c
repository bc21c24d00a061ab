// actor ACT...     does what its arguments say, in turn
//
// wait                        prints `ready`, and waits for a line
// paint MS, sleep MS          works in this program's colour; sleeps
// cpu N                       keeps to the Nth CPU that is online
// copy A B, rename A B, remove A
//                             `copy` overwrites in place; `%` in a path is the number of the last `start`
// load LIBRARY, unload        a second library must get the address of the first
// memfd LIBRARY               loads it from a memfd, which it then closes
// call MS, call-moved MS      works in the library's colour; the second in a place that mremap has moved it to
// huge                        puts an anonymous copy in place of the code of paint-huge
// flood                       makes more notices than a CPU's buffer holds
// exec PROGRAM ARGUMENT...    takes the rest of the block
// spawn PROGRAM ARGUMENT...   the same by posix_spawn, and waits
// vfork MS                    paints in a child of vfork
// clock ahead|behind          enters a time namespace
// repeat N { ACT... }
// thread { ACT... }           in a new thread, and waits
// relay N { ACT... }          ends this thread; N others do the block in turn, and the last ends the process
// fork ID { ACT... }          in a child with this PID, or any for 0, and waits
// start { ACT... }, reap      in one of at most 200 children; waits for all of them
// container KIND IMAGE { ACT... }
//                             as the first process of a container; KIND is tmpfs, user or overlay

#include "actor.h"
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int started;

static char *word(struct block *script)
{
    MUST(script->first < script->end);
    return *script->first++;
}

static long number(struct block *script)
{
    return atol(word(script));
}

static char *path(struct block *script)
{
    char *text = word(script), *mark = strchr(text, '%');
    if (mark)
        MUST(asprintf(&text, "%.*s%d%s", (int)(mark - text), text, started, mark + 1) > 0);
    return text;
}

static struct block braces(struct block *script)
{
    MUST(strcmp(word(script), "{") == 0);
    char **first = script->first;
    for (int depth = 1; depth > 0;) {
        char *next = word(script);
        depth += (strcmp(next, "{") == 0) - (strcmp(next, "}") == 0);
    }
    return (struct block){first, script->first - 1};
}

static char **command(struct block *script)
{
    char **arguments = calloc(script->end - script->first + 1, sizeof(char *));
    for (char **next = arguments; script->first < script->end; next++)
        *next = next == arguments ? path(script) : word(script);
    return arguments;
}

// Without buffers, since other processes share both pipes.
static void wait_for_line(void)
{
    char line;
    MUST(write(1, "ready\n", 6) == 6);
    if (read(0, &line, 1) != 1)
        _exit(0);
}

static void keep_to_cpu(int nth)
{
    cpu_set_t set;
    memset(&set, 0xff, sizeof(set));
    MUST(sched_setaffinity(0, sizeof(set), &set) == 0 && sched_getaffinity(0, sizeof(set), &set) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &set) && nth-- != 0)
            CPU_CLR(cpu, &set);
    }
    MUST(sched_setaffinity(0, sizeof(set), &set) == 0);
}

#define ACT(name) else if (strcmp(act, name) == 0)

void run(struct block rest)
{
    struct block *script = &rest;
    while (rest.first < rest.end) {
        char *act = word(script);
        // clang-format off
        if (strcmp(act, "wait") == 0) wait_for_line();
        ACT("paint") paint(number(script));
        ACT("sleep") usleep(1000 * number(script));
        ACT("cpu") keep_to_cpu(number(script));
        ACT("copy") { char *from = path(script); copy(from, path(script)); }
        ACT("rename") { char *from = path(script); MUST(rename(from, path(script)) == 0); }
        ACT("remove") MUST(unlink(path(script)) == 0);
        ACT("load") load(path(script));
        ACT("memfd") load_from_memory(path(script));
        ACT("unload") unload();
        ACT("call") call(number(script));
        ACT("call-moved") call_moved(number(script));
        ACT("huge") copy_to_huge_page();
        ACT("flood") flood();
        ACT("exec") { char **arguments = command(script); MUST(execv(arguments[0], arguments) == 0); }
        ACT("spawn") spawn(command(script));
        ACT("vfork") in_vfork_child(number(script));
        ACT("clock") shift_clock(word(script));
        ACT("repeat") { long times = number(script); for (struct block body = braces(script); times > 0; times--) run(body); }
        ACT("thread") in_thread(braces(script));
        ACT("relay") { long threads = number(script); relay(braces(script), threads); }
        ACT("fork") { int id = number(script); in_child(braces(script), id); }
        ACT("start") { started++; start_child(braces(script)); }
        ACT("reap") reap_children(0);
        ACT("container") { char *kind = word(script), *image = word(script); in_container(kind, image, braces(script)); }
        else error(1, 0, "there is no act %s", act);
        // clang-format on
    }
}

int main(int count, char **arguments)
{
    run((struct block){arguments + 1, arguments + count});
    return 0;
}
