// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the agent tells of a .NET process, and the evidence that it gets back.
// dotnet/src/heap/lessons.rs and evidence.rs mirror it.
#pragma once

#include "../helpers.h"

struct dotnet_layout {
    // Where the runtime keeps the bounds of its heap, and a count that is not 0 while objects move.
    u64 heap_start_at;
    u64 heap_end_at;
    u64 moving_at;
    // The method table of System.Threading.Tasks.Task, and the offsets of two of its fields.
    u64 task_type;
    u16 task_continuation;
    u16 task_flags;
    // The metadata row of the pooled box, and how far up in a method table's third u32 its row is.
    u16 pooled_box_row;
    u16 row_shift;
};

struct dotnet_process {
    struct dotnet_layout layout;
    // Never used twice, so that what was learnt of another process cannot apply.
    u64 epoch;
};

struct dotnet_key {
    u64 epoch;
    u64 address;
};

enum dotnet_kind {
    KIND_OTHER,        // ends a chain
    KIND_WRAPPER,      // stands for the object at `next`
    KIND_LIST,         // has an array at `next`, and the number of its used elements at `state`
    KIND_TASK,         // its waiter is at `next`
    KIND_BOX,          // holds a state machine: in itself, or in the object at `inner`
    KIND_ITERATOR_BOX, // the same, but `next` is an offset in the state machine
    KIND_RUNTIME_TASK, // a task that has a list of runtime-async continuations at `inner`
};

// Where the objects of one type have their fields. An offset of 0 is none.
struct dotnet_shape {
    u16 kind;
    u16 next;
    u16 state;
    u16 inner;
    u16 continuation_next;
    u16 continuation_resume;
};

// What a return address says of its frame. It only saves work: a frame without a hint is searched.
enum dotnet_hint {
    HINT_ORDINARY, // no need to search it for its own sake
    HINT_RESUMES,  // search it and its callee
    HINT_LAST,     // the same, and nothing further out matters
    HINT_STARTS,   // search it for objects of any kind; nothing further out matters
};

// An item of evidence is one word: the tag, then a u8, a u16 and a u32.
enum dotnet_item {
    ITEM_UNHINTED,     // u16 frame
    ITEM_SEARCHED,     // u16 frames; it comes after the last candidate, if there was room for them all
    ITEM_CANDIDATE,    // u8 whether its shape was known, u16 whether it runs its delegate; its type follows
    ITEM_SIGHTING,     // u16 frame, u32 offset in the last candidate or continuation, or OFFSET_HELD
    ITEM_CHAIN,        // u16 candidate
    ITEM_OBJECT,       // u8 whether its shape was known, u16 raw words, u32 state; its type and the raw words follow
    ITEM_CONTINUATION, // u32 state; a word with its resume stub follows
    ITEM_END,          // u8 enum dotnet_end
    ITEM_MOVING,       // objects were moving; it is the only item
};

// The word on the stack is what the candidate's last field refers to.
enum { OFFSET_HELD = 0xffff };

enum dotnet_end { CHAIN_NO_WAITER, CHAIN_OTHER, CHAIN_SEVERAL, CHAIN_UNREADABLE };

// By process id.
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(max_entries, 1024);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct dotnet_process);
} dotnet_layouts SECTION(".maps");

// By method table. The evidence names what is missing here, so the agent may remove any entry.
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(max_entries, 16384);
    MAP_TYPE(key, struct dotnet_key);
    MAP_TYPE(value, struct dotnet_shape);
} dotnet_shapes SECTION(".maps");

// By the address of a call. The same holds.
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(max_entries, 32768);
    MAP_TYPE(key, struct dotnet_key);
    MAP_TYPE(value, u32);
} dotnet_hints SECTION(".maps");
