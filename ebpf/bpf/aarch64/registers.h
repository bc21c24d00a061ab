// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The registers, by their DWARF numbers. Each file here has a twin for the other architecture.
#pragma once

enum { X0, X1, X8 = 8, X15 = 15, X29 = 29, X30, XSP, REGISTERS };
// Those that a walk follows from frame to frame.
enum { SP = XSP, FP = X29, SPARE = X15 };
#define ALL_REGISTERS 0xffffffffu
