// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps from a frame to its caller. Compiles for BPF and for the host.
//
// The file that includes this defines what tables.h asks for, and
//     bool stack_word(const struct memory *, u64 address, u64 *word)
//     bool process_bytes(const struct memory *, u64 address, void *to, u32 size)
#pragma once

#include "frames.h"
#include "tables.h"
#include "walk.h"

#define BIT(number) (1u << (number))
enum { LOWEST_CODE = 0x1000, ADDRESS_BITS = 56 };

// A register of the caller, before it replaces the callee's.
struct restored {
    u64 value;
    u32 known;
    u32 indirect;
};

INLINE bool stop(struct walk *walk, enum end end)
{
    walk->end = end;
    return false;
}

INLINE bool read_register(const struct memory *memory, struct walk *walk, u32 number, u64 *value)
{
    OPAQUE(number);
    number &= REGISTERS - 1;
    if (!(walk->known >> number & 1))
        return stop(walk, END_LOST_REGISTER);
    if (walk->indirect >> number & 1) {
        if (!stack_word(memory, walk->registers[number], &walk->registers[number]))
            return stop(walk, END_UNREADABLE);
        walk->indirect &= ~BIT(number);
    }
    *value = walk->registers[number];
    return true;
}

INLINE bool find_cfa(const struct memory *memory, struct walk *walk, const union rule *rule, u64 *cfa)
{
    if (rule->kind == RULE_CFA_PLT) {
        *cfa = walk->registers[SP] + ((s32)(walk->pc & 15) >= rule->cfa_offset ? 16 : 8);
        return true;
    }
    if (!read_register(memory, walk, rule->cfa_register, cfa))
        return false;
    *cfa += (s64)rule->cfa_offset;
    if (rule->kind == RULE_CFA_SAVED) {
        if (!stack_word(memory, *cfa, cfa))
            return stop(walk, END_UNREADABLE);
        *cfa += (s64)rule->cfa_addend;
    }
    return true;
}

INLINE struct restored restore(const struct walk *walk, u32 number, u32 kind, s32 value, u64 cfa)
{
    if (kind == SAVED_AT_CFA)
        return (struct restored){cfa + (s64)value, 1, 1};
    // GCC leaves such a rule in force after the frame is gone and the registers are the caller's again.
    u64 frame = walk->registers[FP], sp = walk->registers[SP];
    bool has_frame = (walk->known & ~walk->indirect) >> FP & 1;
    if (kind == SAVED_AT_FRAME_POINTER && !(has_frame && frame - sp >= cfa - sp))
        return (struct restored){frame + (s64)value, has_frame, 1};
    u32 source = kind == SAVED_IN_REGISTER ? (u32)value : number;
    OPAQUE(source);
    source &= REGISTERS - 1;
    u32 known = kind == SAVED_LOST ? 0 : walk->known >> source & 1;
    return (struct restored){walk->registers[source], known, walk->indirect >> source & 1};
}

INLINE bool may_return_to(const struct walk *walk, u64 return_address, u64 cfa)
{
    return return_address >= LOWEST_CODE && !(return_address >> ADDRESS_BITS) && cfa >= walk->registers[SP];
}

INLINE bool return_to(struct walk *walk, u64 return_address, u64 cfa, struct restored frame, struct restored spare)
{
    return_address &= walk->address_mask;
    if (!may_return_to(walk, return_address, cfa))
        return stop(walk, END_BAD_FRAME);
    walk->pc = return_address - 1;
    walk->registers[SP] = cfa;
    walk->registers[FP] = frame.value;
    walk->registers[SPARE] = spare.value;
    walk->known = BIT(SP) | frame.known << FP | spare.known << SPARE;
    walk->indirect = frame.indirect << FP | spare.indirect << SPARE;
    walk->flags &= WALK_LASTING;
    return true;
}

// After a step by frame pointer that did not tell the stack pointer. It can be had from the frame
// pointer, if the rule says where in its frame the function keeps the record that this points at.
INLINE bool find_stack_pointer(const struct memory *memory, struct walk *walk, const union rule *rule)
{
    bool has_record = rule->kind == RULE_CFA_OFFSET && (rule->pointer_kinds & 15) == SAVED_AT_CFA &&
                      rule->return_kind == SAVED_AT_CFA && rule->return_value == rule->frame_pointer_value + 8;
    u64 frame;
    if (!has_record)
        return stop(walk, END_LOST_REGISTER);
    if (!read_register(memory, walk, FP, &frame))
        return false;
    u64 sp = frame - (s64)rule->frame_pointer_value - (s64)rule->cfa_offset;
    if (sp < walk->registers[SP])
        return stop(walk, END_BAD_FRAME);
    walk->registers[SP] = sp;
    walk->known |= BIT(SP);
    return true;
}

INLINE bool knows_stack_pointer(const struct walk *walk)
{
    return FRAME_RECORD_ENDS_FRAME || walk->known & BIT(SP);
}

INLINE bool step_by_rule(const struct memory *memory, struct walk *walk, const union rule *rule)
{
    u64 cfa, return_address;
    if (!knows_stack_pointer(walk) && rule->cfa_register == SP && !find_stack_pointer(memory, walk, rule))
        return false;
    if (!find_cfa(memory, walk, rule, &cfa))
        return false;
    if (rule->return_kind == SAVED_IN_REGISTER) {
        if (!read_register(memory, walk, rule->return_value, &return_address))
            return false;
    } else if (rule->return_kind != SAVED_AT_CFA) {
        return stop(walk, END_UNSUPPORTED_RULE);
    } else if (!stack_word(memory, cfa + (s64)rule->return_value, &return_address)) {
        return stop(walk, END_UNREADABLE);
    }
    struct restored frame = restore(walk, FP, rule->pointer_kinds & 15, rule->frame_pointer_value, cfa);
    struct restored spare = restore(walk, SPARE, rule->pointer_kinds >> 4, rule->spare_value, cfa);
    if (HAS_LINK_REGISTER) {
        // A program starts with no return address, and can pass that on by tail calls.
        u64 callers_frame = frame.value;
        if ((return_address & walk->address_mask) == 0 && frame.known &&
            (!frame.indirect || stack_word(memory, frame.value, &callers_frame)) && callers_frame == 0)
            return stop(walk, END_ROOT);
        // The rules of glibc's lazy binding leave out the two words that the PLT has pushed.
        if (rule->return_kind == SAVED_AT_CFA && rule->cfa_register == SP && rule->return_value >= 0)
            cfa += rule->return_value + sizeof(u64);
    }
    return return_to(walk, return_address, cfa, frame, spare);
}

INLINE bool step_by_frame_pointer(const struct memory *memory, struct walk *walk)
{
    u64 frame, return_address;
    if (!read_register(memory, walk, FP, &frame))
        return false;
    // Only code that keeps frame pointers ends their chain with 0; elsewhere it is just a number.
    if (frame == 0 && walk->flags & WALK_JUST_GUESSED)
        return stop(walk, END_ROOT);
    if (frame < walk->registers[SP] || frame % 8 || !stack_word(memory, frame + 8, &return_address))
        return stop(walk, END_NO_RULE);
    return return_to(walk, return_address, frame + 16, (struct restored){frame, 1, 1}, (struct restored){0});
}

// In its first and last instructions, a function's frame pointer is its caller's, and would skip it.
INLINE bool guess_rule(const struct memory *memory, const struct walk *walk, union rule *rule)
{
    u32 code;
    bool was_interrupted = walk->known == ALL_REGISTERS && !(walk->flags & WALK_IN_CALL);
    return was_interrupted && process_bytes(memory, walk->pc, &code, sizeof(code)) && is_outside_frame(code, rule);
}

INLINE bool step_out_of_signal(const struct memory *memory, struct walk *walk)
{
    if (!knows_stack_pointer(walk))
        return stop(walk, END_LOST_REGISTER);
    u64 saved = walk->registers[SP] + SIGNAL_REGISTERS_OFFSET;
    for (u32 number = 0; number < REGISTERS; number++)
        walk->registers[number] = saved + 8 * place_in_signal_frame(number);
    // The interrupted instruction has not run, so its own address is the one to look up.
    if (!stack_word(memory, saved + 8 * SIGNAL_PC, &walk->pc) ||
        !stack_word(memory, walk->registers[SP], &walk->registers[SP]))
        return stop(walk, END_UNREADABLE);
    walk->known = ALL_REGISTERS;
    walk->indirect = ALL_REGISTERS & ~BIT(SP);
    walk->flags &= WALK_LASTING;
    return true;
}

// Finds the rule of the walk's frame. If it cannot, the frame may be no frame at all.
INLINE bool locate(const struct memory *memory, u32 list, u32 count, struct walk *walk, struct mapping *mapping,
                   union rule *rule)
{
    if (!find_mapping(memory, list, count, walk->pc, mapping))
        return stop(walk, END_NO_MAPPING);
    if (mapping->table == TABLE_NOT_READY || !pool_holds(mapping->table))
        return stop(walk, END_NO_TABLE);
    find_rule(memory, mapping, walk->pc, rule);
    return true;
}

// Moves `walk` to the caller, or says in it why not.
INLINE bool step(const struct memory *memory, struct walk *walk, union rule *rule)
{
    if (walk->flags & WALK_32_BIT)
        return stop(walk, END_NOT_64_BIT);
    // The call returns on two stacks, and a rule can describe only the old one.
    if (walk->flags & WALK_NEW_STACK || rule->kind == RULE_ROOT)
        return stop(walk, END_ROOT);
    if (rule->kind == RULE_UNSUPPORTED)
        return stop(walk, END_UNSUPPORTED_RULE);
    if (rule->kind == RULE_SIGNAL)
        return step_out_of_signal(memory, walk);
    bool is_guess = rule->kind == RULE_MISSING;
    bool has_rule = !is_guess || guess_rule(memory, walk, rule);
    if (!(has_rule ? step_by_rule(memory, walk, rule) : step_by_frame_pointer(memory, walk)))
        return false;
    if (is_guess) {
        walk->flags |= WALK_GUESSED | WALK_JUST_GUESSED;
        walk->known &= FRAME_RECORD_ENDS_FRAME ? ALL_REGISTERS : ~BIT(SP);
    }
    return true;
}
