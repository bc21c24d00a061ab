// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs and the agent exchange. src/abi.rs mirrors it.
#pragma once

#include "helpers.h"
#include "walk.h"

enum {
    POOL_WORDS = 1 << 24,
    SEGMENT_WORDS = 1 << 18,
    MAX_PROCESSES = 16384,
    MAX_KERNEL_FRAMES = 127,
    MAX_EVIDENCE_WORDS = 1024 + 2,
    MAX_SAMPLE_WORDS = MAX_KERNEL_FRAMES + MAX_FRAMES + MAX_EVIDENCE_WORDS,
    PAGE_BYTES = 4096,
};

enum process_flag {
    PROCESS_SAMPLED = 1,
    PROCESS_FOLLOWED = 2,    // its children are watched too
    PROCESS_BEFORE_EXEC = 4, // `image` is still the agent's own program
    PROCESS_MANAGED = 8,     // it runs .NET
};

struct process {
    u32 flags;
    // Counts the agent's updates of this entry.
    u32 serial;
    // The program that the fields below describe, or 0 for whichever runs at the next sample.
    u64 image;
    u32 mappings;
    u32 mapping_count;
    // The address of the app's ring, or 0.
    u64 ring;
    // The agent's lease on it, or 0.
    u64 lease;
    // Random, and new with each description.
    u64 salt;
};

enum message { MESSAGE_SAMPLE, MESSAGE_WALK, MESSAGE_PAGE, MESSAGE_RETURN };

// The messages of one sample have the same CPU and time, and the sample itself comes last.
struct envelope {
    u32 kind;
    u32 cpu;
    u64 time;
};

enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_IDLE,     // the thread has a lane and no dispatcher
    EVIDENCE_LANE,     // the lane's number and head
    EVIDENCE_DISPATCH, // origin and depth, the chain's addresses, then whether it is cut
    EVIDENCE_HEAP,     // the items of dotnet/abi.h
};

enum absence_kind { ABSENCE_NONE, ABSENCE_BLOCKED, ABSENCE_PREEMPTED };

// One stay of a thread off the CPU.
struct absence {
    u64 since;
    // The thread's id in the initial PID namespace.
    u32 task;
    u16 kind;
    // One in 2^halvings of such absences was walked.
    u16 halvings;
};

struct sample {
    struct envelope envelope;
    u64 image;
    u32 process;
    u32 thread;
    u32 own_thread;
    u32 serial;
    u16 kernel_frames;
    u16 user_frames;
    u16 evidence_words;
    u16 evidence;
    u16 walk_flags;
    u16 end;
    // Of an absence: the nanoseconds from its start that went into this sample.
    u32 cost;
    struct absence absence;
    // Kernel frames, user frames, then evidence. Only the used part is sent.
    u64 words[MAX_SAMPLE_WORDS];
};

struct walk_message {
    struct envelope envelope;
    struct walk walk;
};

struct page_message {
    struct envelope envelope;
    u64 address;
    u8 bytes[PAGE_BYTES];
};

struct counters {
    u64 samples;
    u64 samples_lost;
    u64 stacks_copied;
    u64 children_refused;
    u64 nanoseconds;
    u64 absences_unwalked;
    u64 absences_missed;
    u64 absences_unsent;
    u64 absences_refused;
};

// An array that the agent maps, so an update needs no system call and never blocks.
struct segment {
    MAP_NUMBER(type, MAP_ARRAY);
    MAP_NUMBER(map_flags, MAP_MMAPABLE);
    MAP_NUMBER(max_entries, 1);
    MAP_NUMBER(key_size, sizeof(u32));
    MAP_NUMBER(value_size, SEGMENT_WORDS * sizeof(u32));
};

// The agent adds a segment before it uses any word of that.
struct {
    MAP_NUMBER(type, MAP_ARRAY_OF_MAPS);
    MAP_NUMBER(max_entries, POOL_WORDS / SEGMENT_WORDS);
    MAP_TYPE(key, u32);
    struct segment *values[];
} pool SECTION(".maps");

// By process id, as the agent sees it.
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(max_entries, MAX_PROCESSES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct process);
} processes SECTION(".maps");

// The loader sets the size.
struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, 1 << 22);
} messages SECTION(".maps");

struct {
    MAP_NUMBER(type, MAP_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct counters);
} counters SECTION(".maps");
