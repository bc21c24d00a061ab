// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Takes a sample of the current thread.
//
// The programs that do so share each CPU's scratch. They run with interrupts off, so never at once.
#pragma once

#include "dotnet/evidence.h"
#include "frame_loop.h"
#include "ring.h"
#include "stack_copy.h"
#include "user_stack.h"

INLINE u32 current_process(struct task_struct *task)
{
    // This runs for every task of the machine, so the usual case reads no memory.
    return agent_namespace == INITIAL_PID_NAMESPACE ? bpf_get_current_pid_tgid() >> 32 : process_for_agent(task);
}

// `image` is the one that the process runs.
INLINE bool is_sampled(const struct process *process, u64 image)
{
    return process->flags & PROCESS_SAMPLED && !(process->flags & PROCESS_BEFORE_EXEC && process->image == image);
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
    sample->absence = (struct absence){0};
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

// Returns whether the agent has been given a walk to finish. Inlined: the calls below it are as
// deep as the kernel allows.
INLINE bool add_user_side(struct run *run, struct task_struct *task)
{
    start_user_walk();
    walk_frames(run);
    if (run->scratch->process.ring)
        add_ring_evidence(run);
    add_heap_evidence();
    return hand_over_walk(run, task);
}
