// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs: one takes a sample at each timer tick, one at context switches, one lists the threads
// that are off the CPU, and one follows new processes.

#include "sample.h"
#include "sleepers.h"
#include "switches.h"

char program_license[] SECTION("license") = "Dual MIT/GPL";

INLINE void add_kernel_stack(struct sample *sample, struct saved_registers *interrupted)
{
    if (is_user_mode(interrupted))
        return;
    long bytes = bpf_get_stack(interrupted, sample->words, MAX_KERNEL_FRAMES * sizeof(u64), 0);
    sample->kernel_frames = bytes > 0 ? (u64)bytes / sizeof(u64) : 0;
}

// Returns 0, so that the kernel writes no sample of its own.
SECTION("perf_event") int take_sample(struct saved_registers *interrupted)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u32 id = current_process(task);
    struct process *process = bpf_map_lookup_elem(&processes, &id);
    if (!process)
        return 0;
    u64 image = image_of(task);
    if (!is_sampled(process, image))
        return 0;
    struct run run = {only_element(&scratch)};
    struct counters *count = only_element(&counters);
    if (!run.scratch || !count)
        return 0;

    struct sample *sample = &run.scratch->sample;
    sample->envelope = (struct envelope){MESSAGE_SAMPLE, bpf_get_smp_processor_id(), bpf_ktime_get_ns()};
    sample->process = id;
    start_sample(run.scratch, process, task, image);
    add_kernel_stack(sample, interrupted);
    bool handed_over = add_user_side(&run, task);

    count->samples += 1;
    count->stacks_copied += handed_over;
    count->samples_lost += !send_sample(sample, handed_over);
    count->nanoseconds += bpf_ktime_get_ns() - sample->envelope.time;
    return 0;
}

struct switch_arguments {
    u64 preempted;
    u64 previous;
    u64 next;
};

// The thread that leaves is still the current one, and its memory is still mapped.
SECTION("raw_tracepoint/sched_switch") int follow_switch(struct switch_arguments *change)
{
    note_return(KERNEL_FIELD((struct task_struct *)change->next, pid), 0);
    if (!note_departure((u8)change->preempted))
        return 0;
    struct run run = {only_element(&scratch)};
    if (run.scratch)
        send_departure(add_user_side(&run, bpf_get_current_task_btf()));
    return 0;
}

struct task_iteration {
    struct {
        void *file;
    } *meta;
    struct task_struct *task;
};

SECTION("iter/task") int list_sleepers(struct task_iteration *iteration)
{
    struct task_struct *task = iteration->task;
    if (task)
        list_if_away(iteration->meta->file, task);
    return 0;
}

struct fork_arguments {
    struct task_struct *parent;
    struct task_struct *child;
};

// Runs before the child does, so its first instruction can be sampled.
SECTION("raw_tracepoint/sched_process_fork") int follow_fork(struct fork_arguments *fork)
{
    struct task_struct *child = fork->child;
    if (KERNEL_FIELD(child, pid) != KERNEL_FIELD(child, tgid))
        return 0;
    u32 parent_id = process_for_agent(fork->parent);
    u32 child_id = process_for_agent(child);
    struct process *parent = bpf_map_lookup_elem(&processes, &parent_id);
    if (!parent || !(parent->flags & PROCESS_FOLLOWED)) {
        // A watched process that had this id is gone.
        bpf_map_delete_elem(&processes, &child_id);
        return 0;
    }
    struct process entry = {.flags = PROCESS_SAMPLED | PROCESS_FOLLOWED, .image = image_of_unchecked(child)};
    if (!(parent->flags & PROCESS_SAMPLED))
        entry.flags |= PROCESS_BEFORE_EXEC;
    struct counters *count = only_element(&counters);
    if (bpf_map_update_elem(&processes, &child_id, &entry, 0) != 0 && count)
        count->children_refused += 1;
    return 0;
}
