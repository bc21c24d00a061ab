// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the function that the .NET JIT has put at an address, with no help from the agent: so a
// method unwinds from its first call, long before an event tells of it.
//
// A method starts at a multiple of 16, right after a pointer to its header. The header lists its
// functions: the body, then the exception handlers. The search goes back to the nearest such pointer.
//
// The file that includes this defines `struct memory` and
//     bool process_bytes(const struct memory *, u64 address, void *to, u32 size)    zeros on failure
//     REPEAT(times, callback, context)    calls `callback(index, context)` until it returns nonzero
#pragma once

#include "../walk.h"

enum { METHOD_ALIGNMENT = 16, LONGEST_SEARCH = 64 << 10, WINDOW_BYTES = 512 };
enum { MAX_FUNCTIONS = 1024, MAX_METHOD_BYTES = 16 << 20 };
// Among so many pointers to other things, the search has left the code for the runtime's data.
enum { MAX_FALSE_POINTERS = 64 };
enum { MAX_UNWIND_CODES = 32, EPILOG_BYTES = 32 };
// The runtime's data is in memory that mmap has placed, as the code is.
#define HEADER_REACH (1ull << 46)

// Offsets from the base of its code heap.
struct function {
    u32 begin;
    u32 end;
    u32 unwind_info;
};

// The runtime's RealCodeHeader.
struct method_header {
    u64 debug_info;
    u64 handler_info;
    u64 gc_info;
    u64 method;
    u32 function_count;
    // The other functions follow.
    struct function body;
};

// Windows x64's UNWIND_INFO, which the JIT writes on Linux too.
struct unwind_info {
    u8 version;
    u8 prolog_bytes;
    u8 code_count;
    u8 frame;
};

// Room for the work on one frame. In BPF it is in a map, so the verifier need not track its values.
struct jit {
    // Frames of this walk that were in no method.
    u32 misses;
    u32 false_pointers;
    bool found;
    u64 pc;
    u64 window[WINDOW_BYTES / sizeof(u64)];
    struct method_header header;
    u64 base;
    u64 functions;
    u32 function_count;
    struct function function;
    struct unwind_info info;
    u16 codes[MAX_UNWIND_CODES];
    u8 bytes[EPILOG_BYTES];
    // How far `codes` or `bytes` have been read.
    u32 cursor;
    // From `depth_register` up to the return address, and up to the saved rbp or else -1.
    s32 depth;
    s32 rbp_depth;
    u32 depth_register;
};

struct jit_run {
    const struct memory *memory;
    struct jit *jit;
};

INLINE u64 wrapped(u64 index, u64 length)
{
    OPAQUE(index);
    return index & (length - 1);
}

INLINE bool is_near(u64 pointer, u64 code)
{
    return pointer - code + HEADER_REACH < 2 * HEADER_REACH && pointer >> 32;
}

// Code has pointers in it too, and stubs lie among data, so the header must make sense.
INLINE bool read_header(const struct memory *memory, struct jit *jit, u64 address, u64 start)
{
    struct method_header *header = &jit->header;
    struct function *body = &header->body;
    if (!process_bytes(memory, address, header, sizeof(*header)))
        return false;
    if (header->function_count - 1 >= MAX_FUNCTIONS || !is_near(header->gc_info, start) ||
        !is_near(header->method, start) || header->method % sizeof(u64))
        return false;
    // A heap starts with something else, and unwind info follows the code.
    if (body->begin % sizeof(u64) || body->end - body->begin - 1 >= MAX_METHOD_BYTES ||
        body->unwind_info % sizeof(u32) || body->unwind_info - body->end >= MAX_METHOD_BYTES || body->begin == 0)
        return false;
    jit->base = start - body->begin;
    jit->functions = address + __builtin_offsetof(struct method_header, body);
    jit->function_count = header->function_count;
    jit->function = *body;
    return true;
}

static long try_start(u64 index, struct jit_run *run)
{
    struct jit *jit = run->jit;
    u64 start = (jit->pc & -(u64)METHOD_ALIGNMENT) - index * METHOD_ALIGNMENT;
    u64 slot = start - sizeof(u64);
    // A page of a long method that never ran may be absent. It reads as zeros.
    if (index == 0 || start % WINDOW_BYTES == 0)
        process_bytes(run->memory, slot & -(u64)WINDOW_BYTES, jit->window, WINDOW_BYTES);
    u64 word = jit->window[wrapped(slot / sizeof(u64), WINDOW_BYTES / sizeof(u64))];
    if (word % sizeof(u64) || !is_near(word, start))
        return false;
    return read_header(run->memory, jit, word, start) || ++jit->false_pointers > MAX_FALSE_POINTERS;
}

INLINE bool function_holds(const struct jit *jit, u64 address)
{
    return address - (jit->base + jit->function.begin) < jit->function.end - jit->function.begin;
}

static long try_function(u64 index, struct jit_run *run)
{
    struct jit *jit = run->jit;
    u64 entry = jit->functions + index * sizeof(jit->function);
    if (index > 0 && !process_bytes(run->memory, entry, &jit->function, sizeof(jit->function)))
        return true;
    jit->found = function_holds(jit, jit->pc);
    return jit->found;
}

// Leaves the function of `pc` in `jit`. No code is before `lowest`.
INLINE bool find_function(struct jit_run *run, u64 pc, u64 lowest)
{
    struct jit *jit = run->jit;
    jit->pc = pc;
    jit->found = false;
    jit->function_count = 0;
    jit->false_pointers = 0;
    u64 reach = pc - lowest < LONGEST_SEARCH ? pc - lowest : LONGEST_SEARCH;
    REPEAT(reach / METHOD_ALIGNMENT, try_start, run);
    REPEAT(jit->function_count, try_function, run);
    return jit->found;
}
