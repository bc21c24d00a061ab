// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Starts the walk of a thread's user stack, from the registers that the kernel has saved.
#pragma once

#include "scratch.h"
#include "task.h"

// The loader sets it. Where return addresses are signed, it has only the bits below the signature.
const volatile u64 address_mask = ~0ull;

INLINE bool starts_on_new_stack(struct task_struct *task, const struct system_call *call)
{
    const u64 stack_in_arguments = 40;
    if (call->result != 0 || (call->number != CALL_CLONE && call->number != CALL_CLONE3))
        return false;
    u64 stack = call->second_argument;
    if (call->number == CALL_CLONE3)
        read_user_word(call->first_argument + stack_in_arguments, &stack);
    // The arguments of a thread are on its creator's stack, and may be gone.
    return stack != 0 || task->pid != task->tgid;
}

INLINE void start_walk(struct walk *walk, struct task_struct *task)
{
    struct system_call call;
    load_registers(walk, bpf_task_pt_regs(task), &call);
    walk->address_mask = address_mask;
    walk->known = ALL_REGISTERS;
    walk->indirect = 0;
    walk->end = END_NOT_YET;

    if (task->flags & TASK_EXITING) {
        walk->end = END_EXITING;
    } else if (walk->flags & WALK_32_BIT) {
        // Its registers and calls have other numbers.
        return;
    } else if (walk->registers[SP] == 0) {
        walk->end = END_KERNEL_WORKER;
    } else if (call.number == CALL_EXECVE || call.number == CALL_EXECVEAT) {
        // The registers may be the old program's and the memory the new one's.
        walk->end = END_EXECUTING;
    } else if (call.number >= 0) {
        // It is a return address, and can be the end of its function.
        walk->pc -= 1;
        walk->flags = starts_on_new_stack(task, &call) ? WALK_IN_CALL | WALK_NEW_STACK : WALK_IN_CALL;
    }
}

// Apart, because its copy of the registers would count towards the 512 bytes of stack that the
// deepest chain of calls may use.
__attribute__((noinline)) int start_user_walk(void)
{
    struct scratch *state = only_element(&scratch);
    if (state)
        start_walk(&state->walk, bpf_get_current_task_btf());
    return 0;
}
