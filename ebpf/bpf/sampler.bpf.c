// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs: one takes a sample at each timer tick, one follows new processes.

#include "dotnet/evidence.h"
#include "ring.h"
#include "stack_copy.h"
#include "user_stack.h"

char program_license[] SECTION("license") = "Dual MIT/GPL";

INLINE u32 current_process(struct task_struct *task)
{
    // This runs for every task of the machine, so the usual case reads no memory.
    return agent_namespace == INITIAL_PID_NAMESPACE ? bpf_get_current_pid_tgid() >> 32 : process_for_agent(task);
}

INLINE void start_sample(struct scratch *state, struct process *process, struct task_struct *task, u64 image)
{
    if (process->image == 0)
        process->image = image;
    // After an exec, what the agent has published describes another program.
    state->process = process->image == image ? *process : (struct process){0};

    struct sample *sample = &state->sample;
    sample->image = image;
    sample->thread = thread_for_agent(task);
    sample->own_thread = own_thread_id(task);
    sample->serial = state->process.serial;
    sample->kernel_frames = sample->user_frames = sample->evidence_words = 0;
    sample->evidence = EVIDENCE_NONE;
}

INLINE void add_kernel_stack(struct sample *sample, struct saved_registers *interrupted)
{
    if (is_user_mode(interrupted))
        return;
    long bytes = bpf_get_stack(interrupted, sample->words, MAX_KERNEL_FRAMES * sizeof(u64), 0);
    sample->kernel_frames = bytes > 0 ? (u64)bytes / sizeof(u64) : 0;
}

// The agent comes by itself at each tick; a wake-up would cost the app's CPU an interrupt.
INLINE bool send_sample(struct sample *sample, bool urgent)
{
    u64 words = words_used(sample);
    if (words > MAX_SAMPLE_WORDS)
        return false;
    urgent |= bpf_ringbuf_query(&messages, RINGBUF_UNREAD_BYTES) > bpf_ringbuf_query(&messages, RINGBUF_SIZE) / 4;
    u64 bytes = __builtin_offsetof(struct sample, words) + words * sizeof(u64);
    return bpf_ringbuf_output(&messages, sample, bytes, urgent ? RINGBUF_FORCE_WAKEUP : RINGBUF_NO_WAKEUP) == 0;
}

// Returns 0, so that the kernel writes no sample of its own.
SECTION("perf_event") int take_sample(struct saved_registers *interrupted)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u32 id = current_process(task);
    struct process *process = bpf_map_lookup_elem(&processes, &id);
    if (!process || !(process->flags & PROCESS_SAMPLED))
        return 0;
    u64 image = image_of(task);
    if (process->flags & PROCESS_BEFORE_EXEC && process->image == image)
        return 0;
    struct run run = {only_element(&scratch), {only_element(&pool)}};
    struct counters *count = only_element(&counters);
    if (!run.scratch || !run.memory.pool || !count)
        return 0;

    struct sample *sample = &run.scratch->sample;
    sample->envelope = (struct envelope){MESSAGE_SAMPLE, bpf_get_smp_processor_id(), bpf_ktime_get_ns()};
    sample->process = id;
    start_sample(run.scratch, process, task, image);
    add_kernel_stack(sample, interrupted);
    walk_user_stack(&run);
    if (run.scratch->process.ring)
        add_ring_evidence(&run);
    add_heap_evidence();
    bool handed_over = hand_over_walk(&run, task);

    count->samples += 1;
    count->stacks_copied += handed_over;
    count->samples_lost += !send_sample(sample, handed_over);
    count->nanoseconds += bpf_ktime_get_ns() - sample->envelope.time;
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
    struct process entry = {.flags = PROCESS_SAMPLED | PROCESS_FOLLOWED, .image = image_of(child)};
    if (!(parent->flags & PROCESS_SAMPLED))
        entry.flags |= PROCESS_BEFORE_EXEC;
    struct counters *count = only_element(&counters);
    if (bpf_map_update_elem(&processes, &child_id, &entry, 0) != 0 && count)
        count->children_refused += 1;
    return 0;
}
