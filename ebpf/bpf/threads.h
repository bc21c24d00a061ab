// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What is kept of each watched thread between two context switches. src/abi.rs mirrors it.
#pragma once

#include "maps.h"

// Shorter absences may be walked by chance and weighted. Longer ones stand for themselves alone.
#define LONG_ABSENCE 10000000ull

// What the agent knows of an absence.
enum report {
    REPORT_NEEDLESS, // the thread is in no async code
    REPORT_SENT,
    REPORT_UNDECIDED, // the process was not known to have async code
    REPORT_SKIPPED,   // walks had cost too much
    REPORT_UNSENT,    // the buffer was full
};

struct thread {
    // When it left the CPU, or 0 while it runs.
    u64 since;
    // When it last left from what may be async code.
    u64 last_suspect;
    // Its CPU time when it left.
    u64 cpu_time;
    u32 report;
    u32 kind;
};

// A thread that is off the CPU, with all that its walk starts from.
struct sleeper {
    struct absence absence;
    struct process description;
    u32 process;
    u32 thread;
    u32 own_thread;
    // The agent had not been told of this absence.
    u32 is_news;
    struct walk walk;
};

// By the thread's id in the initial PID namespace. The loader sets the size.
struct {
    MAP_NUMBER(type, MAP_HASH);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct thread);
} threads SECTION(".maps");

INLINE bool has_async_code(const struct process *process, u64 image)
{
    bool is_described = process->image == 0 || process->image == image;
    return is_described && (process->ring || process->flags & PROCESS_MANAGED);
}
