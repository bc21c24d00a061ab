// `producer records|memory`: a producer written from docs/ring.md, without the SDK. It tells the agent of its
// dispatchers either by records alone or by its memory alone. One thread, one lane.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "leaves.h"

enum { LANE = 1 << 20, TABLE = 1 << 16, CHAINS = 0x50000, STATE = 0x9000, LENGTH = 300 };
enum { HEAD = STATE, SYNCED = STATE + 8, INNERMOST = STATE + 16, DROPPED = STATE + 24, OWNER = STATE + 32 };
enum { TAIL = STATE + 64, CONTROL = 64 };

static unsigned char *ring;
static int writes_records;

#define WORD(offset) (*(_Atomic uint64_t *)(ring + (offset)))

// The linker names the start and the end of each section.
#define TRAMPOLINE(n)                                                                                                  \
    extern char __start_slot##n[], __stop_slot##n[];                                                                   \
    DISTINCT __attribute__((section("slot" #n))) void trampoline##n(void (*function)(int), int argument)               \
    {                                                                                                                  \
        function(argument);                                                                                            \
        __asm__ volatile("" : : "r"(n));                                                                               \
    }
#define DESCRIBE(n) {trampoline##n, __start_slot##n, __stop_slot##n},
// clang-format off
#define SLOTS(X)                                                                                                       \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16) X(17) X(18) X(19)      \
    X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
// clang-format on

SLOTS(TRAMPOLINE)

static const struct {
    void (*call)(void (*)(int), int);
    char *start, *end;
} slots[32] = {SLOTS(DESCRIBE)};

struct link {
    const struct link *caller;
    void (*function)(int);
    int32_t state;
};

struct dispatcher {
    const struct link *running;
    uint32_t origin, depth;
    // The agent reads no further.
    const struct dispatcher *outer;
    int slot;
};

static const struct dispatcher *innermost;

static void make_ring(void)
{
    uint32_t sizes[] = {1, 1, LANE, TABLE};
    uint64_t magic, thread = gettid();
    int file = memfd_create("awaitscope-producer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CHECK(ftruncate(file, CHAINS + TABLE + LANE) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    ring = mmap(NULL, CHAINS + TABLE + LANE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(ring != MAP_FAILED);
    memcpy(ring + 8, sizes, sizeof(sizes));
    WORD(24) = getpid();
    for (int slot = 0; slot < 32; slot++) {
        WORD(256 + 16 * slot) = (uintptr_t)slots[slot].start;
        WORD(264 + 16 * slot) = (uintptr_t)slots[slot].end;
    }
    memcpy(&magic, "AWSCRING", 8);
    WORD(0) = magic;

    WORD(OWNER) = thread;
    WORD(0x1000 + thread % 256 * 16 * 8) = thread;
    WORD(192) = 1;
    if (!writes_records)
        WORD(INNERMOST) = (uintptr_t)&innermost;
}

static uint32_t add_origin(uint32_t parent, uintptr_t leaf, uintptr_t caller)
{
    static uint32_t next = 2;
    uint32_t origin = next;
    WORD(CHAINS + 8 * (origin + 1)) = leaf;
    WORD(CHAINS + 8 * (origin + 2)) = caller;
    WORD(CHAINS + 8 * origin) = parent | 2ull << 32;
    next += 3;
    return origin;
}

// Records are gathered here, and published together.
static unsigned char batch[16384];
static size_t used, payload;
static int records, length_bytes;

static void put_uv(uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        batch[used++] = value | 0x80;
    batch[used++] = value;
}

static void put_sv(int64_t value)
{
    put_uv((uint64_t)value << 1 ^ (uint64_t)(value >> 63));
}

static void open_record(unsigned char tag)
{
    batch[used++] = tag;
    length_bytes = tag >> 6;
    payload = used += length_bytes;
}

static void close_record(void)
{
    for (int byte = 0; byte < length_bytes; byte++)
        batch[payload - length_bytes + byte] = (used - payload) >> 8 * byte;
    records++;
}

static void put_numbers(unsigned char tag, int count, uint64_t first, uint64_t second)
{
    open_record(tag);
    for (int number = 0; number < count; number++)
        put_uv(number ? second : first);
    close_record();
}

// Returns the first link that did not fit.
static const struct link *put_callstack(const struct link *link)
{
    unsigned char *count = &batch[used++];
    uintptr_t before = 0;
    for (*count = 0; link && *count < 255; link = link->caller) {
        uintptr_t address = (uintptr_t)link->function;
        (*count)++ ? put_sv(address - before) : put_uv(address);
        put_sv(link->state);
        before = address;
    }
    close_record();
    return link;
}

static void put_resume(const struct dispatcher *dispatcher)
{
    if (!dispatcher->running)
        return put_numbers(0x46, 2, dispatcher->depth, dispatcher->origin);
    open_record(0x81);
    put_uv(dispatcher->depth);
    put_uv(dispatcher->origin);
    batch[used++] = dispatcher->slot;
    for (const struct link *rest = put_callstack(dispatcher->running); rest; rest = put_callstack(rest))
        open_record(0x82);
}

static void put_active(const struct dispatcher *dispatcher)
{
    if (dispatcher) {
        put_active(dispatcher->outer);
        put_resume(dispatcher);
    }
}

static int publish(void)
{
    uint64_t head = WORD(HEAD);
    int fits = used <= LANE - (head - WORD(TAIL));
    if (fits) {
        for (size_t byte = 0; byte < used; byte++)
            ring[CHAINS + TABLE + (head + byte) % LANE] = batch[byte];
        WORD(HEAD) = head + used;
    } else {
        WORD(DROPPED) += records;
        WORD(SYNCED) = 0;
    }
    used = records = 0;
    return fits;
}

// Whether a record may be written now.
static int is_recording(void)
{
    uint64_t control = WORD(CONTROL);
    if (!writes_records || !(control & 1))
        return 0;
    if (WORD(SYNCED) == control)
        return 1;
    put_numbers(0x01, 0, 0, 0);
    put_numbers(0x41, 2, gettid(), control & 0xffff);
    put_active(innermost);
    if (!publish())
        return 0;
    WORD(SYNCED) = control;
    return 1;
}

static void record(unsigned char tag, int count, uint64_t number)
{
    if (is_recording()) {
        put_numbers(tag, count, number, 0);
        publish();
    }
}

// Runs the chain `first`, or else polls `poll`.
static void dispatch(uint32_t origin, const struct link *first, void (*poll)(int))
{
    struct dispatcher dispatcher = {first, origin, innermost ? innermost->depth + 1 : 0, innermost, 0};
    if (is_recording()) {
        put_resume(&dispatcher);
        publish();
    }
    atomic_signal_fence(memory_order_seq_cst);
    innermost = &dispatcher;
    if (!first)
        slots[0].call(poll, 0);
    for (const struct link *link = first; link; link = link->caller) {
        if (link != first) {
            if (dispatcher.slot == 31)
                record(0x48, 1, 1);
            dispatcher.slot = (dispatcher.slot + 1) % 32;
            dispatcher.running = link;
        }
        slots[dispatcher.slot].call(link->function, link->state);
    }
    record(0x03, 0, 0);
    innermost = dispatcher.outer;
}

LEAF(in_poll)
LEAF(in_first)
LEAF(in_wrapped)
LEAF(in_last)

// The continuation with `n` callers is app_even or app_odd, as `n` is.
static void work(int callers)
{
    if (callers == LENGTH - 1)
        in_first();
    if (callers == 200)
        in_wrapped();
    if (callers == 0)
        in_last();
}

DISTINCT void app_even(int callers)
{
    work(callers);
}

DISTINCT void app_odd(int callers)
{
    work(callers);
}

static struct link chain[LENGTH];
static uint32_t origin_of_task, origin_of_chain;

DISTINCT void app_polled(int unused)
{
    (void)unused;
    in_poll();
    dispatch(origin_of_chain, &chain[LENGTH - 1], NULL);
}

DISTINCT uint32_t app_spawn_task(void)
{
    return add_origin(0, (uintptr_t)app_spawn_task, (uintptr_t)__builtin_return_address(0) - 1);
}

DISTINCT uint32_t app_spawn_chain(void)
{
    return add_origin(origin_of_task, (uintptr_t)app_spawn_chain, (uintptr_t)app_polled);
}

int main(int count, char **arguments)
{
    CHECK(count == 2);
    writes_records = strcmp(arguments[1], "records") == 0;
    make_ring();
    for (int callers = 0; callers < LENGTH; callers++)
        chain[callers] = (struct link){callers ? &chain[callers - 1] : NULL, callers % 2 ? app_odd : app_even, callers};
    origin_of_task = app_spawn_task();
    origin_of_chain = app_spawn_chain();
    wait_for_nudge();
    for (;;)
        dispatch(origin_of_task, NULL, app_polled);
}
