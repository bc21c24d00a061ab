// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel keeps of a thread's user mode.
#pragma once

#include "../helpers.h"
#include "../walk.h"

enum { CALL_SCHED_YIELD = 24, CALL_CLONE = 56, CALL_EXECVE = 59, CALL_EXECVEAT = 322, CALL_CLONE3 = 435 };
enum { SEGMENT_OF_32_BIT_CODE = 0x23, CLONE_VM = 0x100, LONGEST_CHECK_OF_RESULT = 8 };

// The order of the kernel's pt_regs, which is part of its ABI.
struct saved_registers {
    u64 r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi;
    u64 system_call, rip, cs, flags, rsp, ss;
};

struct thread_struct {
    unsigned long fsbase;
} __attribute__((preserve_access_index));

#define THREAD_POINTER thread.fsbase

INLINE bool is_user_mode(const struct saved_registers *interrupted)
{
    return interrupted->cs & 3;
}

INLINE bool is_yielding(const struct saved_registers *saved)
{
    u64 call;
    bpf_probe_read_kernel(&call, sizeof(call), &saved->system_call);
    return call == CALL_SCHED_YIELD;
}

// Which of the clone calls, if any, has just returned to the address in rcx.
INLINE s64 clone_that_ended(const struct saved_registers *at)
{
    // mov eax, CALL_CLONE3; syscall
    const u64 asks_for_clone3 = 0x050full << 40 | CALL_CLONE3 << 8 | 0xb8;
    u64 before;
    if (at->rsi == at->rsp && at->rdi >> 32 == 0 && at->rdi & CLONE_VM)
        return CALL_CLONE;
    return read_user_word(at->rcx - sizeof(before), &before) && before >> 8 == asks_for_clone3 ? CALL_CLONE3 : NO_CALL;
}

INLINE void load_registers(struct walk *walk, const struct saved_registers *saved, struct system_call *call)
{
    struct saved_registers at;
    bpf_probe_read_kernel(&at, sizeof(at), saved);
    u64 *to = walk->registers;
    to[RAX] = at.rax, to[RDX] = at.rdx, to[RCX] = at.rcx, to[RBX] = at.rbx;
    to[RSI] = at.rsi, to[RDI] = at.rdi, to[RBP] = at.rbp, to[RSP] = at.rsp;
    to[R8] = at.r8, to[R9] = at.r9, to[R10] = at.r10, to[R11] = at.r11;
    to[R12] = at.r12, to[R13] = at.r13, to[R14] = at.r14, to[R15] = at.r15;
    walk->pc = at.rip;
    walk->flags = (u16)at.cs == SEGMENT_OF_32_BIT_CODE ? WALK_32_BIT : 0;

    *call = (struct system_call){at.system_call, at.rdi, at.rsi, at.rax};
    // The instruction copies its end into rcx. A signal handler and a new program start elsewhere.
    bool stands_after_call = at.rcx == at.rip;
    if (!stands_after_call && call->number != CALL_EXECVE && call->number != CALL_EXECVEAT)
        call->number = NO_CALL;
    // An interrupt just after a call leaves no number.
    if (call->number < 0 && at.rax == 0 && at.rip - at.rcx < LONGEST_CHECK_OF_RESULT)
        call->number = clone_that_ended(&at);
}
