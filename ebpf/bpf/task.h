// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs read of the kernel's tasks. The loader relocates each field by its name.
#pragma once

#include "helpers.h"
#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
    u32 inum;
};
struct pid_namespace {
    struct ns_common ns;
};
struct upid {
    int nr;
    struct pid_namespace *ns;
};
struct pid {
    u32 level;
    struct upid numbers[1];
};
struct mm_struct {
    unsigned long start_stack;
};
struct sched_entity {
    u64 sum_exec_runtime;
};
struct task_struct {
    u32 __state;
    u32 flags;
    struct sched_entity se;
    int pid;
    int tgid;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    u64 start_time;
    u64 self_exec_id;
    struct thread_struct thread;
};
#pragma clang attribute pop

#define KERNEL_FIELD(pointer, field)                                                                                   \
    ({                                                                                                                 \
        __typeof__((pointer)->field) value;                                                                            \
        bpf_probe_read_kernel(&value, sizeof(value), &(pointer)->field);                                               \
        value;                                                                                                         \
    })

enum { TASK_RUNNING = 0, TASK_EXITING = 0x4, MAX_PID_LEVELS = 32 };
#define INITIAL_PID_NAMESPACE 0xeffffffcu

// The inode of the agent's PID namespace. The loader sets it.
const volatile u32 agent_namespace = INITIAL_PID_NAMESPACE;

INLINE struct upid *number_at(struct pid *pid, u32 level)
{
    // An int and a pointer, on every kernel.
    return (void *)&pid->numbers + (u64)level * 16;
}

// The task's id as the agent sees it, or 0 if the agent cannot see the task. The kernel verifies a
// global function once, not at each call.
__attribute__((noinline)) u32 id_for_agent(u64 task)
{
    if (agent_namespace == INITIAL_PID_NAMESPACE)
        return KERNEL_FIELD((struct task_struct *)task, pid);
    struct pid *pid = KERNEL_FIELD((struct task_struct *)task, thread_pid);
    u32 deepest = KERNEL_FIELD(pid, level);
#pragma nounroll
    for (u32 level = 1; level <= MAX_PID_LEVELS && level <= deepest; level++) {
        struct upid *number = number_at(pid, level);
        struct pid_namespace *namespace = KERNEL_FIELD(number, ns);
        if (KERNEL_FIELD(namespace, ns.inum) == agent_namespace)
            return KERNEL_FIELD(number, nr);
    }
    return 0;
}

INLINE u32 process_for_agent(struct task_struct *task)
{
    return id_for_agent((u64)KERNEL_FIELD(task, group_leader));
}

// As image_of, for a task that the verifier takes for a mere number.
INLINE u64 image_of_unchecked(struct task_struct *task)
{
    struct task_struct *leader = KERNEL_FIELD(task, group_leader);
    return KERNEL_FIELD(leader, start_time) + KERNEL_FIELD(task, self_exec_id);
}

// The rest is for tasks that the verifier knows to be such, whose fields can be read without a call.

// Names the program that the task runs: it changes at each exec, and when the PID is used again.
INLINE u64 image_of(struct task_struct *task)
{
    return task->group_leader->start_time + task->self_exec_id;
}

INLINE u32 thread_for_agent(struct task_struct *task)
{
    if (agent_namespace == INITIAL_PID_NAMESPACE)
        return task->pid;
    u64 address;
    // A global function takes numbers, and a copy turns a checked pointer into one.
    bpf_probe_read_kernel(&address, sizeof(address), &task);
    return id_for_agent(address);
}

// The task's id as it sees it itself.
INLINE u32 own_thread_id(struct task_struct *task)
{
    if (task->thread_pid->level == 0)
        return task->pid;
    struct pid *pid = KERNEL_FIELD(task, thread_pid);
    struct upid *number = number_at(pid, KERNEL_FIELD(pid, level));
    return KERNEL_FIELD(number, nr);
}
