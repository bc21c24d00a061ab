// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The state of one sample's look at the heap, and how it tells objects apart.
#pragma once

#include "../scratch.h"
#include "abi.h"

// All are powers of two.
enum {
    MAX_FRAME_WORDS = 512,
    MAX_SIGHTINGS = 256,
    MAX_CANDIDATES = 32,
    MAX_WAITERS = 8,
    NEAR_WORDS = 32,
    SEEN_SLOTS = 32
};
// The collector marks an object in the low bits of its first word.
enum { TYPE_MARK = 1, OBJECT_HEADER_BYTES = 8 };
enum { MAX_TASK_ANCESTORS = 4, MIN_TASK_BYTES = 56, MIN_TYPE_BYTES = 22, MAX_TYPE_BYTES = 0x8000 };
// All method tables are in memory that mmap has placed, and so within this distance of each other.
#define TYPE_REACH (1ull << 45)

// A word on the stack that points into the heap.
struct sighting {
    u64 address;
    u64 frame;
};

// A task or box that a sighting points at or into.
struct candidate {
    u64 object;
    u64 type;
    u64 held;
    u32 size;
    u16 kind;
    u8 shape_known;
    u8 wanted;
};

struct method_table {
    u32 flags;
    u32 base_size;
    u32 row_and_flags;
    u32 counts;
    u64 parent;
};

struct heap {
    struct dotnet_process process;
    u64 start;
    u64 end;

    // What classify() found.
    struct dotnet_shape shape;
    u32 shape_known;

    u32 frame;
    u32 callee_waits;
    u32 takes_any_object;
    u32 searched;
    u32 unhinted;
    u32 sighting_count;
    u32 candidate_count;
    u32 candidate;
    u32 full;

    // The walk is at `continuation` if there is one, and goes on from `object`.
    u64 object;
    u64 continuation;
    u32 hops;
    u32 found;
    u32 near_bytes;

    struct sighting sightings[MAX_SIGHTINGS];
    struct candidate candidates[MAX_CANDIDATES];
    // Heap words that were looked into already, by their low bits.
    u64 seen[SEEN_SLOTS];
    // The memory before an address in the search, and that of an object in the walk.
    u64 near[NEAR_WORDS];
    u64 frame_words[MAX_FRAME_WORDS];
};

struct {
    MAP_NUMBER(type, MAP_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct heap);
} dotnet_scratch SECTION(".maps");

// What a loop's callback gets.
struct look {
    struct scratch *scratch;
    struct heap *heap;
};

INLINE u64 masked(u64 index, u64 count)
{
    OPAQUE(index);
    return index & (count - 1);
}

#define AT(array, index) (&(array)[masked(index, sizeof(array) / sizeof(*(array)))])

// A failed read gives 0.
INLINE u64 word_at(u64 address)
{
    u64 word;
    read_user_word(address, &word);
    return word;
}

INLINE u32 u32_at(u64 address)
{
    u32 number;
    bpf_probe_read_user(&number, sizeof(number), address);
    return number;
}

INLINE bool push_item(struct scratch *state, enum dotnet_item tag, u8 small, u16 middle, u32 large)
{
    return push_evidence(&state->sample, tag | (u64)small << 8 | (u64)middle << 16 | (u64)large << 32);
}

INLINE bool in_heap(const struct heap *heap, u64 address)
{
    return address - heap->start < heap->end - heap->start;
}

// A read of an unmapped address takes a page fault, so the plain cases are sorted out first.
INLINE bool may_be_type(const struct heap *heap, u64 word)
{
    return word - heap->process.layout.task_type + TYPE_REACH < 2 * TYPE_REACH && word >> 32 &&
           (word & ~(u64)TYPE_MARK) % sizeof(u64) == 0 && !in_heap(heap, word);
}

// Sets the heap's `shape`, and returns whether `type` looks like one at all. A type that the agent has
// not described yet is taken for a plain task if it derives from Task, which is right for nearly every box.
__attribute__((noinline)) int classify(u64 type)
{
    struct heap *heap = only_element(&dotnet_scratch);
    if (!heap)
        return 0;
    const struct dotnet_layout *layout = &heap->process.layout;
    struct dotnet_key key = {heap->process.epoch, type};
    const struct dotnet_shape *known = bpf_map_lookup_elem(&dotnet_shapes, &key);
    heap->shape_known = known != NULL;
    if (known) {
        heap->shape = *known;
        return true;
    }
    heap->shape = (struct dotnet_shape){.kind = KIND_OTHER};
    struct method_table table;
    bpf_probe_read_user(&table, sizeof(table), type);
    if (table.base_size < MIN_TYPE_BYTES || table.base_size > MAX_TYPE_BYTES)
        return false;
    if (table.row_and_flags >> (layout->row_shift & 31) == layout->pooled_box_row)
        heap->shape.kind = KIND_BOX;
    for (u32 level = 0; level < MAX_TASK_ANCESTORS && table.base_size >= MIN_TASK_BYTES; level++) {
        if (type == layout->task_type || table.parent == layout->task_type) {
            heap->shape = (struct dotnet_shape){.kind = KIND_TASK, .next = layout->task_continuation};
            break;
        }
        if (table.parent == 0)
            break;
        bpf_probe_read_user(&table, sizeof(table), table.parent);
    }
    return true;
}

INLINE u32 size_of_object(u64 type)
{
    return u32_at(type + __builtin_offsetof(struct method_table, base_size)) - OBJECT_HEADER_BYTES;
}
