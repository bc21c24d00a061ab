// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The sample that is being taken. In a map, it fits, and the verifier need not track its values.
#pragma once

#include "maps.h"

// Here there is only one, so its address is NULL.
struct memory;

#ifdef __bpf__
INLINE const u32 *segment_words(u32 number)
{
    void *segment = bpf_map_lookup_elem(&pool, &number);
    return segment ? only_element(segment) : NULL;
}
#else
// remote.c defines it.
static const u32 *segment_words(u32 number);
#endif

INLINE u32 pool_word(const struct memory *memory, u32 index)
{
    (void)memory;
    const u32 *words = segment_words(index / SEGMENT_WORDS);
    u64 wide = index;
    OPAQUE(wide);
    return words ? words[wide % SEGMENT_WORDS] : 0;
}

// What does not fit in the pool is known to the agent alone.
INLINE bool pool_holds(u32 index)
{
    return index < POOL_WORDS;
}

INLINE bool stack_word(const struct memory *memory, u64 address, u64 *word)
{
    (void)memory;
    return read_user_word(address, word);
}

INLINE bool process_bytes(const struct memory *memory, u64 address, void *to, u32 size)
{
    (void)memory;
    return bpf_probe_read_user(to, size, address) == 0;
}

#define REPEAT(times, callback, context) bpf_loop(times, callback, context, 0)

#include "managed.h"

enum { FRAME_IS_NATIVE = 1, BLOCK_WORDS = 128 };
// No address of a block looks like this.
enum { NO_BLOCK = sizeof(u64) };

struct scratch {
    struct process process;
    struct walk walk;
    struct mapping mapping;
    union rule rule;
    struct jit jit;
    // Where a loop over user memory has got to, and where it ends.
    u64 cursor;
    u64 cursor_end;
    // A copy of a part of the stack.
    u64 block_start;
    u64 block[BLOCK_WORDS];
    // Each user frame's stack pointer, with FRAME_IS_NATIVE if it is in an ELF file that describes it.
    u64 frame_bottoms[MAX_FRAMES];
    struct sample sample;
};

struct {
    MAP_NUMBER(type, MAP_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct scratch);
} scratch SECTION(".maps");

// What a loop's callback gets.
struct run {
    struct scratch *scratch;
};

INLINE u64 words_used(const struct sample *sample)
{
    u64 used = (u64)sample->kernel_frames + sample->user_frames + sample->evidence_words;
    OPAQUE(used);
    return used;
}

INLINE bool push_word(struct sample *sample, u16 *count, u64 word)
{
    u64 used = words_used(sample);
    if (used >= MAX_SAMPLE_WORDS)
        return false;
    sample->words[used] = word;
    *count += 1;
    return true;
}

// Adds the frame that the walk is at.
INLINE bool push_frame(struct scratch *state, u64 is_native)
{
    u64 index = state->sample.user_frames;
    OPAQUE(index);
    if (index >= MAX_FRAMES)
        return false;
    state->frame_bottoms[index] = state->walk.registers[SP] | is_native;
    return push_word(&state->sample, &state->sample.user_frames, state->walk.pc);
}

INLINE bool push_evidence(struct sample *sample, u64 word)
{
    return push_word(sample, &sample->evidence_words, word);
}
