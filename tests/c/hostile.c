// `hostile TRICK [PATH]`: an app whose ring is meant to harm the agent. It uses a fifth of a core, in a trampoline.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "leaves.h"

enum { CONTROL = 64, LANES_USED = 192, SLOTS_USED = 216, HURRY = 232, STATE = 0x9000, CHAINS = 0x50000 };
enum { HEAD = 0, SYNCED = 8, INNERMOST = 16, TAIL = 64, KIB = 1 << 10, MIB = 1 << 20, LINKS = 2048 };

static struct {
    uint32_t version, lanes, lane, table;
} sizes = {1, 16, MIB, 4 * MIB};
static uint32_t slots = 32 * KIB;
static unsigned char *ring;
static int file;

#define WORD(offset) (*(volatile uint64_t *)(ring + (offset)))
#define LANE(index, field) WORD(STATE + 128 * (index) + (field))
#define CHAIN(index) WORD(CHAINS + 8 * (uint64_t)(index))
#define SLOT(index, field) WORD(lane_start(sizes.lanes) + 128 * (index) + (field))

static struct link {
    struct link *caller;
    uint64_t address, state;
} links[LINKS];

static volatile struct {
    struct link *running;
    uint32_t origin, depth;
} dispatcher, *innermost = &dispatcher;

static uint64_t any(void)
{
    static uint64_t state = 0x9e3779b97f4a7c15;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint64_t lane_start(uint64_t index)
{
    return CHAINS + sizes.table + index * sizes.lane;
}

static uint64_t ring_bytes(void)
{
    return lane_start(sizes.lanes) + 128ull * slots;
}

extern char __start_slot0[], __stop_slot0[];

DISTINCT __attribute__((section("slot0"))) void trampoline(void (*function)(void))
{
    function();
    __asm__ volatile("");
}

// Maps `file`. The thread has lane 0, and a dispatcher that the sampler can read.
static void fill_in(void)
{
    uint64_t thread = gettid();
    ring = mmap(NULL, ring_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    CHECK(ring != MAP_FAILED);
    memcpy(ring + 8, &sizes, sizeof(sizes));
    WORD(32) = slots;
    for (int slot = 0; slot < 32; slot++) {
        WORD(256 + 16 * slot) = slot ? 16ull * slot : (uintptr_t)__start_slot0;
        WORD(264 + 16 * slot) = slot ? 16ull * slot + 8 : (uintptr_t)__stop_slot0;
    }
    WORD(0x1000 + thread % 256 * 16 * 8) = thread;
    LANE(0, INNERMOST) = (uintptr_t)&innermost;
    WORD(LANES_USED) = sizes.lanes;
    memcpy(ring, "AWSCRING", 8);
}

static void make_file(unsigned flags, uint64_t bytes, int seals)
{
    file = memfd_create("awaitscope-hostile", MFD_ALLOW_SEALING | flags);
    CHECK(file >= 0 && ftruncate(file, bytes) == 0 && fcntl(file, F_ADD_SEALS, seals) == 0);
}

static void make_ring(void)
{
    make_file(0, ring_bytes(), F_SEAL_SHRINK);
    fill_in();
}

// Each word of the first half of the table starts an entry of 8,191 addresses, none of which is code.
static void overlap_chains(void)
{
    for (uint32_t index = 2; index < sizes.table / 8; index++)
        CHAIN(index) = (any() << 50) | 8191ull << 32 | (index - 1);
}

static uint32_t any_origin(void)
{
    return 2 + any() % (sizes.table / 16);
}

static unsigned char *cursor, *payload;

static void put(uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *cursor++ = value | 0x80;
    *cursor++ = value;
}

static void open_record(int tag)
{
    *cursor = tag;
    payload = cursor += 1 + (tag >> 6);
}

static void close_record(int tag)
{
    for (int byte = 0; byte < tag >> 6; byte++)
        payload[byte - (tag >> 6)] = (cursor - payload) >> 8 * byte;
}

static void put_numbers(int tag, int count, const uint64_t *numbers)
{
    open_record(tag);
    for (int index = 0; index < count; index++)
        put(numbers[index]);
    close_record(tag);
}

#define RECORD(tag, ...) put_numbers(tag, sizeof((uint64_t[]){__VA_ARGS__}) / 8, (uint64_t[]){__VA_ARGS__})

static void put_frames(int count, int kind)
{
    *cursor++ = count;
    for (int frame = 0; frame < count; frame++) {
        put(kind == 2 ? (frame ? 2 : any_origin()) : any() % 128);
        put(2 * kind);
    }
}

static void put_wait(uint64_t task, uint64_t end, uint64_t length, uint32_t origin, int frames, int kind)
{
    open_record(0x84);
    uint64_t numbers[] = {length, 0, task, end, origin, 0};
    for (int index = 0; index < 6; index++)
        put(numbers[index]);
    put_frames(frames, kind);
    close_record(0x84);
}

// One of each kind of record that could cost the agent far more than its bytes.
static void put_costly(int lane, uint64_t step, uint64_t time)
{
    // A wait of centuries.
    if (step == 0)
        put_wait(0, time, UINT64_MAX / 2, 1, 0, 0);
    switch (lane % 8) {
    case 0: // Long polls, each under thousands of callers.
        return RECORD(0x85, 5000000, 1, time, any_origin(), 0, 0);
    case 1: // Deep stacks that all differ.
        return put_wait(0, time, 1, 0, 255, 0);
    case 2: // Long labels.
        return put_wait(0, time, 1, 0, 1, 2);
    case 3: // Waits that end in the far future, of tasks that never do.
        return RECORD(0x49, any(), UINT64_MAX - step, 1);
    case 4: // Ends of tasks that never began.
        return RECORD(0x4a, any(), any(), time, 1, 0);
    case 5: // Dispatchers inside each other, each with a chain of full length.
        if (step == 0)
            *cursor++ = 0x01;
        RECORD(0x46, 0, any_origin());
        for (int part = 0; part < 4; part++) {
            open_record(0x82);
            put_frames(255, 0);
            close_record(0x82);
        }
        return;
    case 6: // New tasks without end.
        return put_wait(any(), time, 1, 0, 0, 0);
    default: // Many short stacks.
        return put_wait(0, time, 1, 0, 3, 0);
    }
}

// One task has many stacks, and each generation awaits the one before.
static void put_generations(int lane, uint64_t step, uint64_t time)
{
    enum { STACKS = 16000, LONG = 1000000000 };
    uint64_t task = (lane + 1ull) << 32;
    if (step < STACKS)
        return put_wait(task + STACKS, time, 1000000, 0, 3, 0);
    RECORD(0x49, task + step + 1, time + step, LONG);
    RECORD(0x4a, task + step, task + step + 1, time + step, LONG, 0);
}

// Fills each lane to its last byte, so that to move its head by a lane offers all of it again.
static void fill_lanes(void (*put_some)(int, uint64_t, uint64_t))
{
    uint64_t time = now();
    for (uint32_t lane = 0; lane < sizes.lanes; lane++) {
        unsigned char *end = ring + lane_start(lane + 1);
        cursor = ring + lane_start(lane);
        for (uint64_t step = 0; end - cursor > 4 * KIB; step++)
            put_some(lane, step, time);
        open_record(0xbf);
        cursor = end;
        close_record(0xbf);
    }
}

static void refill_lanes(void)
{
    static uint32_t lane;
    lane = (lane + 1) % sizes.lanes;
    LANE(lane, HEAD) = LANE(lane, TAIL) + sizes.lane;
    WORD(HURRY)++;
}

static void make_flood(void)
{
    make_ring();
    overlap_chains();
    fill_lanes(put_costly);
}

static void make_generations(void)
{
    sizes.lanes = 2;
    make_ring();
    fill_lanes(put_generations);
}

static void scribble(void)
{
    uint32_t lane = any() % sizes.lanes;
    WORD(CONTROL + any() % 24 * 8) = any() >> any() % 64;
    WORD(STATE + any() % (16 * sizes.lanes - 8) * 8 + 24) = any() >> any() % 64;
    WORD(CHAINS + any() % ((ring_bytes() - CHAINS) / 8) * 8) = any() >> any() % 64;
    LANE(lane, HEAD) = LANE(lane, TAIL) + any() % sizes.lane;
    LANE(0, SYNCED) = any() % 2 ? WORD(CONTROL) : 0;
    dispatcher.origin = any_origin();
}

static void make_garbage(void)
{
    make_ring();
    for (uint64_t offset = CHAINS; offset < ring_bytes(); offset += 8)
        WORD(offset) = any() >> any() % 64;
    WORD(SLOTS_USED) = slots;
}

// Sound records that change under the agent's eyes.
static void rewrite(void)
{
    refill_lanes();
    ring[lane_start(0) + any() % (sizes.lanes * sizes.lane)] ^= 1 << any() % 7;
}

// 32 GiB, of which it touches nothing.
static void make_sparse(void)
{
    sizes.lanes = 2048;
    sizes.lane = 16 * MIB;
    sizes.table = 256 * MIB;
    slots = MIB;
    make_ring();
    WORD(SLOTS_USED) = WORD(LANES_USED) = UINT64_MAX;
}

static void point_at_holes(void)
{
    refill_lanes();
    dispatcher.origin = any_origin();
}

static void punch(void)
{
    static uint64_t growth;
    point_at_holes();
    uint64_t start = STATE + 4 * KIB + any() % (ring_bytes() - STATE);
    CHECK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, 4 * KIB) == 0);
    CHECK(ftruncate(file, ring_bytes() + (growth += MIB)) == 0);
}

// Links in a circle that is longer than the agent follows, and after them one that waits for itself.
static void make_callers(void)
{
    make_ring();
    overlap_chains();
    for (int index = 0; index < LINKS; index++)
        links[index] = (struct link){&links[(index + 1) % (LINKS - 1)], any(), 0};
    links[LINKS - 1].caller = &links[LINKS - 1];
}

static void move_callers(void)
{
    links[any() % LINKS].address = any();
    dispatcher.running = any() % 2 ? &links[any() % LINKS] : NULL;
    dispatcher.origin = any_origin();
}

// In turn: a task at a link, a task among spawners in a circle, and two branches of a tree that is as deep as the
// table.
static void make_tasks(void)
{
    make_callers();
    for (uint64_t index = 0; index < slots; index++) {
        uint64_t id = index + MIB, kind = index % 4;
        SLOT(index, 8) = kind < 2 || index == 2 ? 2 : 3;
        SLOT(index, 48) = kind ? 2ull << 62 | any_origin() : (uintptr_t)&links[index % 64 ? LINKS - 1 : any() % LINKS];
        SLOT(index, 96) = (uint64_t[]){0, (index + 4) % slots + MIB, id - 4, id - 1}[kind];
        SLOT(index, 104) = any_origin();
        SLOT(index, 0) = id;
    }
    WORD(SLOTS_USED) = slots;
}

static void move_tasks(void)
{
    uint64_t index = any() % slots;
    SLOT(index, 104) = any_origin();
    SLOT(index, 16) = any() % 2 ? any() : 0;
}

static void make_many(void)
{
    sizes.lanes = 2;
    sizes.table = 64 * KIB;
    for (int count = 0; count < 50; count++)
        make_ring();
}

static void make_unsealed(void)
{
    make_file(0, ring_bytes(), 0);
    fill_in();
}

static void truncate_ring(void)
{
    CHECK(ftruncate(file, 4 * KIB) == 0 && ftruncate(file, ring_bytes()) == 0);
}

static void make_short(void)
{
    make_file(0, CHAINS, F_SEAL_SHRINK);
    fill_in();
}

static void make_folded(void)
{
    make_ring();
    WORD(256 + 16) = 0;
    WORD(264 + 16) = UINT64_MAX;
}

static void make_read_only(void)
{
    make_ring();
    CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == 0);
}

// There may be no such pages, and whoever touches one then dies.
static void make_huge_pages(void)
{
    make_file(MFD_HUGETLB, 64 * MIB, F_SEAL_SHRINK);
    CHECK(mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0) != MAP_FAILED);
}

// Whoever opens the file now has to wait for this process.
static void make_leased(void)
{
    char path[32];
    make_ring();
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    signal(SIGIO, SIG_IGN);
    CHECK(fcntl(open(path, O_RDONLY), F_SETLEASE, F_RDLCK) == 0);
}

static const char *path;

// A file of the folder `path` has the name of a ring, at the root of a mount namespace.
static void make_impostor(void)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount(path, path, NULL, MS_BIND, NULL) == 0 && chdir(path) == 0 && syscall(SYS_pivot_root, ".", ".") == 0);
    file = open("memfd:awaitscope", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(file, ring_bytes()) == 0);
    fill_in();
}

static void make_newer(void)
{
    sizes.version = 2;
    make_ring();
}

// No trick: the ring is a copy of the file `path`.
static void make_copy(void)
{
    int image = open(path, O_RDONLY);
    off_t bytes = lseek(image, 0, SEEK_END);
    make_file(0, bytes, F_SEAL_SHRINK);
    ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(ring != MAP_FAILED && pread(image, ring, bytes, 0) == bytes);
    WORD(24) = getpid();
}

static const struct trick {
    const char *name;
    void (*make)(void), (*play)(void);
} tricks[] =
    {
        {"garbage", make_garbage, scribble},
        {"flood", make_flood, refill_lanes},
        {"rewrite", make_flood, rewrite},
        {"generations", make_generations, refill_lanes},
        {"sparse", make_sparse, point_at_holes},
        {"punch", make_flood, punch},
        {"callers", make_callers, move_callers},
        {"tasks", make_tasks, move_tasks},
        {"many", make_many, refill_lanes},
        {"unsealed", make_unsealed, truncate_ring},
        {"short", make_short, NULL},
        {"folded", make_folded, NULL},
        {"read-only", make_read_only, NULL},
        {"huge-pages", make_huge_pages, NULL},
        {"leased", make_leased, NULL},
        {"impostor", make_impostor, NULL},
        {"newer", make_newer, NULL},
        {"copy", make_copy, NULL},
},
  *trick;

DISTINCT void in_hostile(void)
{
    for (uint64_t end = now() + 500000; now() < end;) {
        if (trick->play)
            trick->play();
        for (volatile int round = 0; round < 1000; round++) {
        }
    }
}

int main(int count, char **arguments)
{
    CHECK(count > 1);
    path = arguments[2];
    for (trick = tricks; strcmp(trick->name, arguments[1]) != 0; trick++)
        CHECK(trick + 1 < tricks + sizeof(tricks) / sizeof(*tricks));
    trick->make();
    say_ready();
    for (;;) {
        trampoline(in_hostile);
        usleep(2000);
    }
}
