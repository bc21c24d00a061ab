// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Follows watched threads off the CPU and back.
//
// A stack can be read only as its thread leaves, when nobody knows for how long. So each departure
// from what may be async code is a sample, and the return is a message of its own.
#pragma once

#include "sample.h"
#include "threads.h"

enum {
    // Walks may take this part of a CPU's time.
    BUDGET_SHARE = 20,
    // In nanoseconds of that time: how far they may be ahead, and how much more halves their chance.
    BUDGET_ADVANCE = 200000000,
    BUDGET_STEP = 20000000,
    MAX_HALVINGS = 16,
    // A thread that has not left for this long is spared some halvings.
    CALM_TIME = 1000000,
    CALM_HALVINGS = 4,
    // If a walk seems to take longer, the hypervisor has had the CPU.
    DEAREST_WALK = 1000000,
};

struct return_message {
    struct envelope envelope;
    struct absence absence;
};

// The time at which this CPU will have earned the walks so far.
struct {
    MAP_NUMBER(type, MAP_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} budget SECTION(".maps");

// The thread came back `ago` nanoseconds before now.
__attribute__((noinline)) int note_return(u32 key, u64 ago)
{
    struct thread *thread = key ? bpf_map_lookup_elem(&threads, &key) : NULL;
    if (!thread)
        return 0;
    u64 since = thread->since;
    thread->since = 0;
    // Only after that store: if the agent still finds the thread away, its return comes later.
    __asm__ volatile("" ::: "memory");
    struct counters *count = only_element(&counters);
    if (since == 0 || thread->report == REPORT_NEEDLESS || !count)
        return 0;
    u64 now = bpf_ktime_get_ns(), time = ago < now - since ? now - ago : since + 1;
    struct return_message message = {{MESSAGE_RETURN, 0, time}, {since, key, 0, 0}};
    // If it does not fit, the agent counts that at the end.
    if (thread->report == REPORT_SENT)
        bpf_ringbuf_output(&messages, &message, sizeof(message), RINGBUF_NO_WAKEUP);
    count->absences_unsent += thread->report == REPORT_UNSENT;
    count->absences_missed += thread->report == REPORT_SKIPPED && message.envelope.time - since >= LONG_ABSENCE;
    return 0;
}

INLINE u32 halvings_at(u64 now, u64 earned, bool is_calm)
{
    u64 free_until = now + BUDGET_ADVANCE + (is_calm ? CALM_HALVINGS * BUDGET_STEP : 0);
    u64 halvings = earned > free_until ? (earned - free_until) / BUDGET_STEP + 1 : 0;
    return halvings < MAX_HALVINGS ? halvings : MAX_HALVINGS;
}

INLINE struct thread *thread_at(u32 key)
{
    struct thread *thread = bpf_map_lookup_elem(&threads, &key);
    if (thread)
        return thread;
    struct thread new = {0};
    bpf_map_update_elem(&threads, &key, &new, UPDATE_IF_NEW);
    return bpf_map_lookup_elem(&threads, &key);
}

// Returns whether the current thread is to be walked. If so, its sample is started.
__attribute__((noinline)) int note_departure(u32 preempted)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u32 id = current_process(task), key = bpf_get_current_pid_tgid();
    // First, since the agent may have let go of its process.
    if (task->flags & TASK_EXITING) {
        bpf_map_delete_elem(&threads, &key);
        return false;
    }
    struct process *process = bpf_map_lookup_elem(&processes, &id);
    if (!process)
        return false;
    u64 image = image_of(task);
    struct scratch *state = only_element(&scratch);
    struct counters *count = only_element(&counters);
    const u64 *earned = only_element(&budget);
    if (!is_sampled(process, image) || !state || !count || !earned)
        return false;
    struct thread *thread = thread_at(key);
    if (!thread) {
        count->absences_refused += 1;
        return false;
    }

    // No switch has told of its last return. The CPU time that it has had since then dates that.
    u64 cpu_time = KERNEL_FIELD(task, se.sum_exec_runtime);
    if (thread->since)
        note_return(key, cpu_time - thread->cpu_time);
    thread->cpu_time = cpu_time;

    u64 now = bpf_ktime_get_ns();
    bool is_runnable = preempted || KERNEL_FIELD(task, __state) == TASK_RUNNING;
    // Locks and Task.Wait yield before they sleep. On a busy machine that can be most of their wait.
    thread->kind = is_runnable && !is_yielding(bpf_task_pt_regs(task)) ? ABSENCE_PREEMPTED : ABSENCE_BLOCKED;
    thread->report = REPORT_UNDECIDED;
    thread->since = now;
    if (!has_async_code(process, image))
        return false;
    thread->report = REPORT_NEEDLESS;
    if (!(process->flags & PROCESS_MANAGED) && !may_be_dispatching(process->ring, own_thread_id(task)))
        return false;
    u32 halvings = halvings_at(now, *earned, now - thread->last_suspect >= CALM_TIME);
    thread->last_suspect = now;
    if (bpf_get_prandom_u32() & ((1u << halvings) - 1)) {
        thread->report = REPORT_SKIPPED;
        count->absences_unwalked += 1;
        return false;
    }

    thread->report = REPORT_SENT;
    struct sample *sample = &state->sample;
    sample->envelope = (struct envelope){MESSAGE_SAMPLE, bpf_get_smp_processor_id(), now};
    sample->process = id;
    start_sample(state, process, task, image);
    sample->absence = (struct absence){now, key, thread->kind, halvings};
    return true;
}

__attribute__((noinline)) int send_departure(u32 handed_over)
{
    struct scratch *state = only_element(&scratch);
    struct counters *count = only_element(&counters);
    u64 *earned = only_element(&budget);
    if (!state || !count || !earned)
        return 0;
    struct sample *sample = &state->sample;
    u64 cost = bpf_ktime_get_ns() - sample->envelope.time;
    sample->cost = cost;
    if (!send_sample(sample, handed_over)) {
        struct thread *thread = bpf_map_lookup_elem(&threads, &sample->absence.task);
        if (thread)
            thread->report = REPORT_UNSENT;
        count->absences_unwalked += 1;
    }
    u64 now = sample->envelope.time;
    *earned = (*earned > now ? *earned : now) + BUDGET_SHARE * (cost < DEAREST_WALK ? cost : DEAREST_WALK);
    count->stacks_copied += handed_over;
    count->nanoseconds += cost;
    return 0;
}
