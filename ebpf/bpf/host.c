// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The unwinder, built for the agent. It finishes the walks that the kernel had no table for.

#include "types.h"

struct memory {
    const void *context;
    u32 (*pool_word)(const void *context, u32 index);
    bool (*stack_word)(const void *context, u64 address, u64 *word);
    bool (*process_bytes)(const void *context, u64 address, void *to, u32 size);
};

INLINE u32 pool_word(const struct memory *memory, u32 index)
{
    return memory->pool_word(memory->context, index);
}

INLINE bool pool_holds(u32 index)
{
    (void)index;
    return true;
}

INLINE bool stack_word(const struct memory *memory, u64 address, u64 *word)
{
    return memory->stack_word(memory->context, address, word);
}

INLINE bool process_bytes(const struct memory *memory, u64 address, void *to, u32 size)
{
    return memory->process_bytes(memory->context, address, to, size);
}

#define REPEAT(times, callback, context)                                                                               \
    for (u64 turn = 0; turn < (times) && !callback(turn, context);)                                                    \
    turn++

#include "managed.h"

// Writes at most `room` frames and returns how many.
u32 awaitscope_walk(const struct memory *memory, u32 list, u32 count, struct walk *walk, u64 *frames, u32 room)
{
    struct mapping mapping = {0};
    union rule rule = {0};
    struct jit jit = {0};
    struct jit_run run = {memory, &jit};
    u32 written = 0;
    walk->end = END_TOO_DEEP;
    while (written < room && locate(memory, list, count, walk, &mapping, &rule)) {
        frames[written++] = walk->pc;
        if (needs_managed_rule(&mapping, &rule))
            find_managed_rule(&run, walk, &mapping, &rule);
        if (!step(memory, walk, &rule))
            break;
    }
    return written;
}
