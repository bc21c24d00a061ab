// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The state of a stack walk. src/abi.rs mirrors it.
#pragma once

#include "registers.h"
#include "types.h"

enum { MAX_FRAMES = 1024 };

// Why a walk ended.
enum end {
    END_NOT_YET,
    END_ROOT,
    END_EXITING,
    END_EXECUTING,
    END_KERNEL_WORKER,
    END_NO_MAPPING,
    END_NO_TABLE,
    END_NO_RULE,
    END_UNSUPPORTED_RULE,
    END_LOST_REGISTER,
    END_UNREADABLE,
    END_BAD_FRAME,
    END_TOO_DEEP,
    END_NOT_64_BIT,
};

enum walk_flag {
    WALK_GUESSED = 1,      // some step followed a frame pointer
    WALK_JUST_GUESSED = 2, // the last one did
    WALK_IN_CALL = 4,      // the frame is inside a system call
    WALK_NEW_STACK = 8,    // that call has just made the thread, with a stack of its own
    WALK_FROM_STUB = 16,   // the first frame is one of .NET's stubs
    WALK_32_BIT = 32,      // the thread runs a 32-bit program
    WALK_LASTING = WALK_GUESSED | WALK_FROM_STUB,
};

struct walk {
    // Inside an instruction: one byte before a return address.
    u64 pc;
    u64 registers[REGISTERS];
    // The bits of a return address that are not its signature.
    u64 address_mask;
    // A bit for each register whose value is known. An unknown stack pointer is still a lower bound.
    u32 known;
    // A bit for each register that holds the address of its value, which is read only when needed.
    u32 indirect;
    u16 flags;
    u16 end;
    u32 padding;
};
