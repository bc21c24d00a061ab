// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks the interrupted thread's user stack.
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
    return stack != 0 || KERNEL_FIELD(task, pid) != KERNEL_FIELD(task, tgid);
}

INLINE void start_walk(struct walk *walk, struct task_struct *task)
{
    struct system_call call;
    load_registers(walk, bpf_task_pt_regs(task), &call);
    walk->address_mask = address_mask;
    walk->known = ALL_REGISTERS;
    walk->indirect = 0;
    walk->end = END_NOT_YET;

    if (KERNEL_FIELD(task, flags) & TASK_EXITING) {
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
    state->frame_bottoms[index & (MAX_FRAMES - 1)] = state->walk.registers[SP] | is_native;
    return step(&run->memory, &state->walk, &state->rule) ? LOOP_ON : LOOP_DONE;
}

INLINE void walk_user_stack(struct run *run)
{
    struct scratch *state = run->scratch;
    start_user_walk();
    state->mapping.length = 0;
    state->jit.misses = 0;
    if (state->walk.end == END_NOT_YET)
        bpf_loop(MAX_FRAMES, walk_one_frame, run, 0);
    state->sample.end = state->walk.end == END_NOT_YET ? END_TOO_DEEP : state->walk.end;
    state->sample.walk_flags = state->walk.flags;
}
