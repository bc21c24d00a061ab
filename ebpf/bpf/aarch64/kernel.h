// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel keeps of a thread's user mode.
#pragma once

#include "../helpers.h"
#include "../walk.h"

enum { CALL_SCHED_YIELD = 124, CALL_CLONE = 220, CALL_EXECVE = 221, CALL_EXECVEAT = 281, CALL_CLONE3 = 435 };
enum { STATE_IS_32_BIT = 0x10 };

// The start of the kernel's pt_regs. Up to `pstate` it is part of the ABI.
struct saved_registers {
    u64 general[REGISTERS];
    struct saved_state {
        u64 pc, pstate, first_argument;
        s32 system_call;
    } state;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#pragma clang attribute pop

#define THREAD_POINTER thread.uw.tp_value

INLINE bool is_user_mode(const struct saved_registers *interrupted)
{
    const u64 exception_level = 0xf;
    return (interrupted->state.pstate & exception_level) == 0;
}

INLINE bool is_yielding(const struct saved_registers *saved)
{
    s32 call;
    bpf_probe_read_kernel(&call, sizeof(call), &saved->state.system_call);
    return call == CALL_SCHED_YIELD;
}

INLINE bool follows_system_call(u64 pc)
{
    const u32 svc = 0xd4000001;
    u32 before;
    return bpf_probe_read_user(&before, sizeof(before), pc - sizeof(before)) == 0 && before == svc;
}

INLINE void load_registers(struct walk *walk, const struct saved_registers *saved, struct system_call *call)
{
    struct saved_state at;
    u64 *registers = walk->registers;
    bpf_probe_read_kernel(registers, sizeof(walk->registers), saved->general);
    bpf_probe_read_kernel(&at, sizeof(at), &saved->state);
    walk->pc = at.pc;
    walk->flags = at.pstate & STATE_IS_32_BIT ? WALK_32_BIT : 0;

    *call = (struct system_call){at.system_call, at.first_argument, registers[X1], registers[X0]};
    // An interrupt right after a call leaves no number, but x8 still has it.
    bool may_be_child = registers[X0] == 0 && (registers[X8] == CALL_CLONE || registers[X8] == CALL_CLONE3);
    if (call->number < 0 && may_be_child && follows_system_call(at.pc))
        call->number = registers[X8];
}
