// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The registers, by their DWARF numbers. Each file here has a twin for the other architecture.
#pragma once

enum { RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, REGISTERS };
// Those that a walk follows from frame to frame.
enum { SP = RSP, FP = RBP, SPARE = RBX };
#define ALL_REGISTERS 0xffffu
