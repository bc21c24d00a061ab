// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How frames are laid out.
#pragma once

#include "../tables.h"
#include "../walk.h"

// A frame pointer points at the last two words of its frame.
enum { FRAME_RECORD_ENDS_FRAME = true, RED_ZONE = 128 };
// The register that has an interrupted leaf's return address. Here none does.
enum { HAS_LINK_REGISTER = false, LINK = SP };

// A signal frame has the interrupted registers this far above the stack pointer.
enum { SIGNAL_REGISTERS_OFFSET = 40, SIGNAL_PC = 16 };

INLINE u32 place_in_signal_frame(u32 number)
{
    // The order of the kernel's sigcontext, four bits for each register.
    const u64 places = 0x76543210fa89becdull;
    return places >> 4 * number & 15;
}

// Gives a rule to code that stands where its frame pointer is still, or again, its caller's.
// `code` is the four bytes there.
INLINE bool is_outside_frame(u32 code, union rule *rule)
{
    const u32 set_frame = 0xe58948, push = 0x55, ret = 0xc3, ret_and_free = 0xc2;
    bool has_pushed = (code & 0xffffff) == set_frame;
    if (!has_pushed && code != (set_frame << 8 | push) && (u8)code != ret && (u8)code != ret_and_free)
        return false;
    *rule = (union rule){.kind = RULE_CFA_OFFSET,
                         .cfa_register = SP,
                         .cfa_offset = has_pushed ? 16 : 8,
                         .return_kind = SAVED_AT_CFA,
                         .return_value = -8};
    return true;
}
