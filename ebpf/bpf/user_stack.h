// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks the interrupted thread's user stack.
#pragma once

#include "scratch.h"
#include "task.h"

// The order of the kernel's pt_regs, which is part of its ABI.
struct saved_registers {
    u64 r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi;
    u64 system_call, rip, cs, flags, rsp, ss;
};

enum { CALL_CLONE = 56, CALL_EXECVE = 59, CALL_EXECVEAT = 322, CALL_CLONE3 = 435 };

INLINE void start_walk(struct walk *walk, struct task_struct *task)
{
    struct saved_registers at;
    bpf_probe_read_kernel(&at, sizeof(at), bpf_task_pt_regs(task));
    u64 *to = walk->registers;
    to[RAX] = at.rax, to[RDX] = at.rdx, to[RCX] = at.rcx, to[RBX] = at.rbx;
    to[RSI] = at.rsi, to[RDI] = at.rdi, to[RBP] = at.rbp, to[RSP] = at.rsp;
    to[R8] = at.r8, to[R9] = at.r9, to[R10] = at.r10, to[R11] = at.r11;
    to[R12] = at.r12, to[R13] = at.r13, to[R14] = at.r14, to[R15] = at.r15;
    walk->pc = at.rip;
    walk->known = ALL_REGISTERS;
    walk->indirect = 0;
    walk->flags = 0;
    walk->end = END_NOT_YET;

    if (KERNEL_FIELD(task, flags) & TASK_EXITING) {
        walk->end = END_EXITING;
    } else if (at.rsp == 0) {
        walk->end = END_KERNEL_WORKER;
    } else if (at.system_call == CALL_EXECVE || at.system_call == CALL_EXECVEAT) {
        // The registers may be the old program's and the memory the new one's.
        walk->end = END_EXECUTING;
    } else if ((s64)at.system_call >= 0 && at.rcx == at.rip) {
        // rip is a return address, and can be the end of its function.
        walk->pc -= 1;
        if (at.system_call == CALL_CLONE || at.system_call == CALL_CLONE3)
            walk->flags = at.rax == 0 ? WALK_CLONE_CHILD : WALK_CLONE_PARENT;
    }
}

// Global, so that the verifier checks the search and the step apart instead of each pair of paths.
__attribute__((noinline)) int locate_frame(void)
{
    struct scratch *state = only_element(&scratch);
    struct memory memory = {only_element(&pool)};
    return state && memory.pool &&
           locate(&memory, state->process.mappings, state->process.mapping_count, &state->walk, &state->mapping,
                  &state->rule);
}

__attribute__((noinline)) int describe_managed_frame(void)
{
    struct scratch *state = only_element(&scratch);
    if (!state)
        return 0;
    struct jit_run run = {NULL, &state->jit};
    find_managed_rule(&run, &state->walk, &state->mapping, &state->rule);
    return 0;
}

static long walk_one_frame(u64 index, struct run *run)
{
    struct scratch *state = run->scratch;
    if (!locate_frame() || !push_word(&state->sample, &state->sample.user_frames, state->walk.pc))
        return LOOP_DONE;
    if (needs_managed_rule(&state->mapping, &state->rule))
        describe_managed_frame();
    bool is_native = state->mapping.kind == MAPPING_NATIVE && state->rule.kind != RULE_MISSING;
    OPAQUE(index);
    state->frame_bottoms[index & (MAX_FRAMES - 1)] = state->walk.registers[RSP] | is_native;
    return step(&run->memory, &state->walk, &state->rule) ? LOOP_ON : LOOP_DONE;
}

INLINE void walk_user_stack(struct run *run, struct task_struct *task)
{
    struct scratch *state = run->scratch;
    start_walk(&state->walk, task);
    state->mapping.length = 0;
    state->jit.misses = 0;
    if (state->walk.end == END_NOT_YET)
        bpf_loop(MAX_FRAMES, walk_one_frame, run, 0);
    state->sample.end = state->walk.end == END_NOT_YET ? END_TOO_DEEP : state->walk.end;
    state->sample.walk_flags = state->walk.flags;
}
