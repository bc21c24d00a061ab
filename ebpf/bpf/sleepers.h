// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Lists the watched threads that are off the CPU, so that the agent can walk those that no context
// switch has told it of. Only their registers are read here; remote.c reads their memory.
#pragma once

#include "sample.h"
#include "threads.h"

// The iterator can be interrupted, so it cannot use a CPU's scratch. It has one reader.
struct {
    MAP_NUMBER(type, MAP_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct sleeper);
} sleeper_scratch SECTION(".maps");

INLINE void list_if_away(void *file, struct task_struct *task)
{
    u32 id = process_for_agent(task), key = KERNEL_FIELD(task, pid);
    const struct process *process = bpf_map_lookup_elem(&processes, &id);
    struct sleeper *sleeper = only_element(&sleeper_scratch);
    if (!process || !sleeper || KERNEL_FIELD(task, flags) & TASK_EXITING)
        return;
    u64 image = image_of(task);
    if (!is_sampled(process, image))
        return;
    // It has not left a CPU since it was first watched. Should it be waking just now, this absence
    // ends only at its next departure, and next to nothing of it counts.
    if (KERNEL_FIELD(task, __state) != TASK_RUNNING) {
        u64 cpu_time = KERNEL_FIELD(task, se.sum_exec_runtime);
        struct thread asleep = {bpf_ktime_get_ns(), 0, cpu_time, REPORT_UNDECIDED, ABSENCE_BLOCKED};
        bpf_map_update_elem(&threads, &key, &asleep, UPDATE_IF_NEW);
    }
    struct thread *thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread || !has_async_code(process, image))
        return;
    u64 since = thread->since;
    u32 report = thread->report;
    bool is_weighted = report == REPORT_SKIPPED && bpf_ktime_get_ns() - since < LONG_ABSENCE;
    if (since == 0 || report == REPORT_NEEDLESS || is_weighted)
        return;

    sleeper->absence = (struct absence){since, key, thread->kind, 0};
    sleeper->description = *process;
    sleeper->description.image = image;
    sleeper->process = id;
    sleeper->thread = thread_for_agent(task);
    sleeper->own_thread = own_thread_id(task);
    sleeper->is_news = report != REPORT_SENT;
    start_walk(&sleeper->walk, task);
    // If there is no room, the kernel comes back with the same task.
    if (bpf_seq_write(file, sleeper, sizeof(*sleeper)) == 0 && thread->since == since)
        thread->report = REPORT_SENT;
}
