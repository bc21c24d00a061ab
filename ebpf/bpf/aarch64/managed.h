// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Rules for .NET's code. Its unwind info is not read here, so frame pointers are followed.
#pragma once

#include "../unwind.h"

struct jit {
    u32 misses;
};

struct jit_run {
    const struct memory *memory;
    struct jit *jit;
};

#define needs_managed_rule(mapping, rule) false
#define find_managed_rule(run, walk, mapping, rule) ((void)(run))
