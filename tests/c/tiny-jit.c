// A JIT of one loop, which it copies about and names anew.
//
//     tiny-jit [WORD...]
//
// Each name is run from a C function of its own, so a sample tells which name is true. It waits for a line
// after it has made its first code. The words:
//     reuse    then put another function at the same address
//     move     then move that one, and run what is left at its old address too
//     builtin  then name the loop where it is in this program, and run it there
//     silent   write no file
//     dump     write a jitdump into the current folder, and no perf map
//     cycles   stamp the jitdump with something else than the monotonic clock
//     late     write nothing before the end
//     dual     map a memfd twice, in place of memory that is writable and executable
//     fixed    put the code at the same address in each process
//     delete   delete the file before the end
#define _GNU_SOURCE
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

// void (long rounds). It has a frame pointer, and in this file neither a symbol nor unwind rules.
__asm__(".pushsection loop, \"ax\"\n"
        ".balign 16\n .Lstart:\n"
#if defined(__x86_64__)
        "push %rbp\n mov %rsp, %rbp\n 1: dec %rdi\n jnz 1b\n pop %rbp\n ret\n"
#else
        "hint 34\n stp x29, x30, [sp, -16]!\n mov x29, sp\n 1: subs x0, x0, 1\n b.ne 1b\n ldp x29, x30, [sp], 16\n "
        "ret\n"
#endif
        ".Lend:\n .section .data\n .balign 8\n bounds: .quad .Lstart, .Lend\n .popsection");
extern const char *bounds[2] __attribute__((visibility("hidden")));

enum { LOAD, MOVE, DEBUG_INFO, CLOSE };
enum { ARENA_BYTES = 1 << 16, MILLISECONDS = 400 };

static char **words;
static char *writable, *executable;
static char path[64];
static FILE *file;
static uint64_t loop_bytes;

static bool wants(const char *word)
{
    for (char **each = words; *each; each++) {
        if (strcmp(*each, word) == 0)
            return true;
    }
    return false;
}

static uint64_t nanoseconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void flush(void)
{
    if (!wants("late"))
        fflush(file);
}

static void begin_record(uint32_t kind, uint32_t bytes)
{
    uint64_t time = nanoseconds(CLOCK_MONOTONIC);
    uint64_t header[] = {kind | (uint64_t)(16 + bytes) << 32, wants("cycles") ? time - 900000000 : time};
    fwrite(header, sizeof(header), 1, file);
}

static void open_file(void)
{
    static char buffer[1 << 16];
    sprintf(path, wants("dump") ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    file = fopen(path, "w+");
    setvbuf(file, buffer, _IOFBF, sizeof(buffer));
    if (wants("dump")) {
        uint32_t header[10] = {0x4a695444, 1, sizeof(header), 0, 0, getpid(), 0, 0, wants("cycles")};
        fwrite(header, sizeof(header), 1, file);
        if (mmap(NULL, getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED)
            abort();
    }
}

static void announce(const char *code, const char *name)
{
    uint64_t address = (uint64_t)code;
    if (wants("dump")) {
        uint64_t lines[] = {address, 1, address, 42};
        begin_record(DEBUG_INFO, sizeof(lines) + sizeof("loop.toy"));
        fwrite(lines, sizeof(lines), 1, file);
        fwrite("loop.toy", sizeof("loop.toy"), 1, file);
        uint64_t load[] = {getpid(), address, address, loop_bytes, 0};
        begin_record(LOAD, sizeof(load) + strlen(name) + 1 + loop_bytes);
        fwrite(load, sizeof(load), 1, file);
        fwrite(name, strlen(name) + 1, 1, file);
        fwrite(code, loop_bytes, 1, file);
    } else {
        fprintf(file, "%lx %lx %s\n", address, loop_bytes, name);
    }
    flush();
}

static const char *emit(int offset)
{
    memcpy(writable + offset, bounds[0], loop_bytes);
    __builtin___clear_cache(executable + offset, executable + offset + loop_bytes);
    return executable + offset;
}

static KEEP void run(const char *code)
{
    uint64_t end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + MILLISECONDS * 1000000ull;
    while (nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        ((void (*)(long))code)(20000000);
}

#define CALLER(name)                                                                                                   \
    static KEEP void run_##name(const char *code)                                                                      \
    {                                                                                                                  \
        run(code);                                                                                                     \
    }
CALLER(first)
CALLER(second)
CALLER(moved)
CALLER(builtin)
CALLER(nameless)

static void map_arena(void)
{
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (wants("dual")) {
        int memory = memfd_create("tiny-jit", 0);
        if (ftruncate(memory, ARENA_BYTES))
            abort();
        writable = mmap(NULL, ARENA_BYTES, all & ~PROT_EXEC, MAP_SHARED, memory, 0);
        executable = mmap(NULL, ARENA_BYTES, all & ~PROT_WRITE, MAP_SHARED, memory, 0);
    } else {
        void *address = wants("fixed") ? (void *)0x20000000 : NULL;
        writable = executable = mmap(address, ARENA_BYTES, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
}

// Waits until the agent has looked at the file anew, however busy the machine is.
static void await_reader(void)
{
    if (wants("late"))
        return;
    struct pollfd reads = {inotify_init(), POLLIN};
    inotify_add_watch(reads.fd, path, IN_ACCESS);
    char events[4096];
    for (int looks = 0; looks < 2; looks++) {
        if (poll(&reads, 1, 120000) != 1 || read(reads.fd, events, sizeof(events)) < 0)
            abort();
    }
    close(reads.fd);
}

int main(int count, char **arguments)
{
    words = arguments + 1;
    loop_bytes = bounds[1] - bounds[0];
    map_arena();
    const char *code = emit(0);
    if (!wants("silent")) {
        open_file();
        announce(code, "first");
    }
    printf("%p\n", code);
    fflush(stdout);
    getchar();
    run_first(code);
    if (wants("silent"))
        return 0;
    if (wants("reuse")) {
        await_reader();
        announce(emit(0), "second");
        run_second(code);
    }
    if (wants("move")) {
        uint64_t to = (uint64_t)emit(256), move[] = {getpid(), to, (uint64_t)code, to, loop_bytes, 0};
        begin_record(MOVE, sizeof(move));
        fwrite(move, sizeof(move), 1, file);
        flush();
        run_moved((const char *)to);
        run_nameless(code);
    }
    if (wants("builtin")) {
        announce(bounds[0], "builtin");
        run_builtin(bounds[0]);
    }
    await_reader();
    if (wants("delete"))
        unlink(path);
    if (wants("dump"))
        begin_record(CLOSE, 0);
    return fclose(file);
}
