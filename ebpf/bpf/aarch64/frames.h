// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How frames are laid out.
#pragma once

#include "../tables.h"
#include "../walk.h"

// A frame pointer may point anywhere in its frame, so it does not tell the caller's stack pointer.
enum { FRAME_RECORD_ENDS_FRAME = false, RED_ZONE = 0 };
// The register that has an interrupted leaf's return address.
enum { HAS_LINK_REGISTER = true, LINK = X30 };

// A signal frame has the interrupted registers this far above the stack pointer: after a siginfo,
// the head of a ucontext and the fault address.
enum { SIGNAL_REGISTERS_OFFSET = 128 + 176 + 8, SIGNAL_PC = 32 };

INLINE u32 place_in_signal_frame(u32 number)
{
    return number;
}

// Gives a rule to code that stands where its frame pointer is still, or again, its caller's.
// `code` is the instruction there.
INLINE bool is_outside_frame(u32 code, union rule *rule)
{
    const u32 push_record = 0xa9807bfd, set_frame = 0x910003fd, ret = 0xd65f03c0, ret_signed = 0xd65f0bff;
    // paciasp, pacibsp, autiasp and autibsp
    const u32 sign_or_check = 0xd503233f;
    if ((code & ~(0x7fu << 15)) != push_record && (code & ~(0xfffu << 10)) != set_frame && code != ret &&
        (code & ~0x400u) != ret_signed && (code & ~0xc0u) != sign_or_check)
        return false;
    *rule = (union rule){
        .kind = RULE_CFA_OFFSET, .cfa_register = SP, .return_kind = SAVED_IN_REGISTER, .return_value = LINK};
    return true;
}
