// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Makes the unwind rule of managed code that has no table: JIT code, and the runtime's stubs.
//
// Frame pointers would skip a caller in small methods, prologs, epilogs and stubs, and would invent
// one after on-stack replacement. The JIT's own unwind info is right in all but epilogs and stubs,
// and only an interrupted frame can be in those. Where nothing is found, the rule stays missing.
#pragma once

#include "../unwind.h"
#include "jit_method.h"

enum unwind_code {
    CODE_PUSH = 0,
    CODE_ALLOCATE_LARGE = 1,
    CODE_ALLOCATE_SMALL = 2,
    CODE_SET_FRAME = 3,
    CODE_SAVE = 4,
    CODE_SAVE_FAR = 5,
    CODE_SET_FRAME_LARGE = 11,
};
// rbp's number in instructions and in unwind codes.
enum { MACHINE_RBP = 5 };
// After this many, the runtime is taken to be of an unknown kind, and the rest of the walk is spared the search.
enum { MAX_MISSES = 3 };
enum { MAX_STUB_PUSHES = 2, MAX_POPS = 8 };

INLINE void start_frame(struct jit *jit)
{
    jit->found = false;
    jit->cursor = 0;
    jit->depth = 0;
    jit->rbp_depth = -1;
    jit->depth_register = RSP;
}

INLINE void pop_register(struct jit *jit, u32 number)
{
    if (number == MACHINE_RBP)
        jit->rbp_depth = jit->depth;
    jit->depth += sizeof(u64);
}

INLINE u32 next_code(struct jit *jit)
{
    return jit->codes[wrapped(jit->cursor++, MAX_UNWIND_CODES)];
}

// The codes describe the prolog from its end. Those of a method that took over a running frame
// describe that frame too.
static long undo_code(u64 index, struct jit_run *run)
{
    (void)index;
    struct jit *jit = run->jit;
    jit->found = jit->cursor >= jit->info.code_count;
    if (jit->found)
        return true;
    u32 code = next_code(jit), kind = code >> 8 & 15, small = code >> 12, operand = 0;
    bool is_wide = kind == CODE_SAVE_FAR || kind == CODE_SET_FRAME_LARGE || (kind == CODE_ALLOCATE_LARGE && small);
    if (is_wide || kind == CODE_SAVE || kind == CODE_ALLOCATE_LARGE)
        operand = next_code(jit);
    if (is_wide)
        operand |= next_code(jit) << 16;
    bool has_run = (code & 0xff) <= jit->pc - (jit->base + jit->function.begin);
    if (!has_run)
        return false;
    switch (kind) {
    case CODE_PUSH:
        pop_register(jit, small);
        return false;
    case CODE_ALLOCATE_SMALL:
        jit->depth += 8 * small + 8;
        return false;
    case CODE_ALLOCATE_LARGE:
        jit->depth += is_wide ? operand : 8 * operand;
        return false;
    case CODE_SET_FRAME:
    case CODE_SET_FRAME_LARGE:
        jit->depth_register = RBP;
        jit->depth = -16 * (is_wide ? operand : jit->info.frame >> 4);
        return false;
    default:
        return kind != CODE_SAVE && kind != CODE_SAVE_FAR;
    }
}

INLINE bool undo_prolog(struct jit_run *run)
{
    struct jit *jit = run->jit;
    u64 info = jit->base + jit->function.unwind_info;
    start_frame(jit);
    if (!process_bytes(run->memory, info, &jit->info, sizeof(jit->info)) || (jit->info.version & 7) != 1 ||
        jit->info.code_count >= MAX_UNWIND_CODES)
        return false;
    u32 size = wrapped(jit->info.code_count, MAX_UNWIND_CODES) * sizeof(u16);
    if (!process_bytes(run->memory, info + sizeof(jit->info), jit->codes, size))
        return false;
    REPEAT(MAX_UNWIND_CODES, undo_code, run);
    return jit->found;
}

INLINE u32 next_byte(struct jit *jit)
{
    return jit->bytes[wrapped(jit->cursor++, EPILOG_BYTES)];
}

// What is left of an epilog, once it has freed the locals, is pops and then a return or a tail call.
static long run_instruction(u64 index, struct jit_run *run)
{
    struct jit *jit = run->jit;
    u32 prefix = 0, operation = next_byte(jit);
    if (operation >> 4 == 4)
        prefix = operation, operation = next_byte(jit);
    if (operation >> 3 == 0x58 >> 3) {
        pop_register(jit, (prefix & 1) << 3 | (operation & 7));
        return false;
    }
    u32 operand = next_byte(jit);
    if (operation == 0xe9) {
        for (u32 shift = 8; shift < 32; shift += 8)
            operand |= next_byte(jit) << shift;
        jit->found = index > 0 || !function_holds(jit, jit->pc + jit->cursor + (s32)operand);
    } else if (operation == 0xff) {
        // The jump of a switch goes through a register, and has no REX.W.
        jit->found = (operand >> 3 & 7) == 4 && (index > 0 || prefix & 8 || operand >> 6 != 3);
    } else {
        jit->found = operation == 0xc3;
    }
    return true;
}

INLINE bool finish_epilog(struct jit_run *run)
{
    struct jit *jit = run->jit;
    start_frame(jit);
    // The next page may be absent, and then the code ends before it.
    if (!process_bytes(run->memory, jit->pc, jit->bytes, EPILOG_BYTES))
        process_bytes(run->memory, jit->pc, jit->bytes, wrapped(-jit->pc, EPILOG_BYTES));
    REPEAT(MAX_POPS + 1, run_instruction, run);
    return jit->found;
}

// `before` is the 8 bytes that end at a return address, if it is one.
INLINE bool ends_with_call(u64 before)
{
    const u64 indirect = 0x10ff, indirect_mask = 0x38ff;
    bool is_call = (u8)(before >> 24) == 0xe8;
    // With its operand, an indirect call has 2, 3, 4, 6 or 7 bytes.
    is_call |= (before >> 48 & indirect_mask) == indirect;
    is_call |= (before >> 40 & indirect_mask) == indirect;
    is_call |= (before >> 32 & indirect_mask) == indirect;
    is_call |= (before >> 16 & indirect_mask) == indirect;
    is_call |= (before >> 8 & indirect_mask) == indirect;
    return is_call;
}

static long try_return_address(u64 index, struct jit_run *run)
{
    struct jit *jit = run->jit;
    u64 word, before;
    jit->depth = index * sizeof(u64);
    jit->found = stack_word(run->memory, jit->base + jit->depth, &word) &&
                 process_bytes(run->memory, word - sizeof(before), &before, sizeof(before)) && ends_with_call(before);
    return jit->found;
}

// A stub has no frame. It may push a word or two before it jumps on.
INLINE bool leave_stub(struct jit_run *run, u64 sp)
{
    start_frame(run->jit);
    run->jit->base = sp;
    REPEAT(MAX_STUB_PUSHES + 1, try_return_address, run);
    return run->jit->found;
}

INLINE bool needs_managed_rule(const struct mapping *mapping, const union rule *rule)
{
    return mapping->kind != MAPPING_NATIVE && rule->kind == RULE_MISSING;
}

INLINE void find_managed_rule(struct jit_run *run, struct walk *walk, const struct mapping *mapping, union rule *rule)
{
    struct jit *jit = run->jit;
    bool was_interrupted = walk->known == ALL_REGISTERS;
    if (mapping->kind == MAPPING_JIT && jit->misses < MAX_MISSES && find_function(run, walk->pc, mapping->start)) {
        if (!(was_interrupted && finish_epilog(run)) && !undo_prolog(run))
            return;
    } else {
        jit->misses += 1;
        if (!was_interrupted || !leave_stub(run, walk->registers[RSP]))
            return;
        // The registers of a frame that a signal interrupted are on the stack.
        if (mapping->kind == MAPPING_JIT && !walk->indirect)
            walk->flags |= WALK_FROM_STUB;
    }
    s32 cfa_offset = jit->depth + sizeof(u64);
    // No managed frame is found by rbx, and the runtime saves it when it calls managed code.
    *rule = (union rule){.kind = RULE_CFA_OFFSET,
                         .cfa_register = jit->depth_register,
                         .cfa_offset = cfa_offset,
                         .return_kind = SAVED_AT_CFA,
                         .return_value = -8,
                         .pointer_kinds = SAVED_LOST << 4 | (jit->rbp_depth == -1 ? SAVED_UNCHANGED : SAVED_AT_CFA),
                         .frame_pointer_value = jit->rbp_depth - cfa_offset};
}
