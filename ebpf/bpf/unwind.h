// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps from a frame to its caller on x86_64. Compiles for BPF and for the host.
//
// The file that includes this defines what tables.h asks for, and
//     bool stack_word(const struct memory *, u64 address, u64 *word)
#pragma once

#include "tables.h"
#include "walk.h"

#define BIT(number) (1u << (number))
enum { ALL_REGISTERS = 0xffff, LOWEST_CODE = 0x1000, ADDRESS_BITS = 56 };
// Where a signal frame has the interrupted registers, and the place of rip among them.
enum { SIGNAL_REGISTERS_OFFSET = 40, SIGNAL_PC = 16 };

// A register of the caller, before it replaces the callee's.
struct restored {
    u64 value;
    u16 known;
    u16 indirect;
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
        *cfa = walk->registers[RSP] + ((s32)(walk->pc & 15) >= rule->cfa_offset ? 16 : 8);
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
    // A rule that uses rbp this way has also read it, to find the cfa.
    if (kind == SAVED_AT_FRAME_POINTER)
        return (struct restored){walk->registers[RBP] + (s64)value, (walk->known & ~walk->indirect) >> RBP & 1, 1};
    u32 source = kind == SAVED_IN_REGISTER ? (u32)value : number;
    OPAQUE(source);
    source &= REGISTERS - 1;
    u16 known = kind == SAVED_LOST ? 0 : walk->known >> source & 1;
    return (struct restored){walk->registers[source], known, walk->indirect >> source & 1};
}

INLINE bool return_to(struct walk *walk, u64 return_address, u64 cfa, struct restored rbp, struct restored rbx)
{
    if (return_address < LOWEST_CODE || return_address >> ADDRESS_BITS || cfa < walk->registers[RSP])
        return stop(walk, END_BAD_FRAME);
    walk->pc = return_address - 1;
    walk->registers[RSP] = cfa;
    walk->registers[RBP] = rbp.value;
    walk->registers[RBX] = rbx.value;
    walk->known = BIT(RSP) | rbp.known << RBP | rbx.known << RBX;
    walk->indirect = rbp.indirect << RBP | rbx.indirect << RBX;
    walk->flags &= WALK_LASTING;
    return true;
}

INLINE bool step_by_rule(const struct memory *memory, struct walk *walk, const union rule *rule)
{
    u64 cfa, return_address;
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
    struct restored rbp = restore(walk, RBP, rule->pointer_kinds & 15, rule->frame_pointer_value, cfa);
    struct restored rbx = restore(walk, RBX, rule->pointer_kinds >> 4, rule->spare_value, cfa);
    return return_to(walk, return_address, cfa, rbp, rbx);
}

INLINE bool step_by_frame_pointer(const struct memory *memory, struct walk *walk)
{
    u64 frame, return_address;
    if (!read_register(memory, walk, RBP, &frame))
        return false;
    // Only code that keeps frame pointers ends their chain with 0; elsewhere it is just a number.
    if (frame == 0 && walk->flags & WALK_JUST_GUESSED)
        return stop(walk, END_ROOT);
    if (frame < walk->registers[RSP] || frame % 8 || !stack_word(memory, frame + 8, &return_address))
        return stop(walk, END_NO_RULE);
    if (!return_to(walk, return_address, frame + 16, (struct restored){frame, 1, 1}, (struct restored){0}))
        return false;
    walk->flags |= WALK_GUESSED | WALK_JUST_GUESSED;
    return true;
}

INLINE bool step_out_of_signal(const struct memory *memory, struct walk *walk)
{
    // The place of each register in the kernel's sigcontext, four bits each, by DWARF number.
    const u64 places = 0x76543210fa89becdull;
    u64 saved = walk->registers[RSP] + SIGNAL_REGISTERS_OFFSET;
    for (u32 number = 0; number < REGISTERS; number++)
        walk->registers[number] = saved + 8 * (places >> 4 * number & 15);
    // The interrupted instruction has not run, so its own address is the one to look up.
    if (!stack_word(memory, saved + 8 * SIGNAL_PC, &walk->pc) ||
        !stack_word(memory, walk->registers[RSP], &walk->registers[RSP]))
        return stop(walk, END_UNREADABLE);
    walk->known = ALL_REGISTERS;
    walk->indirect = ALL_REGISTERS & ~BIT(RSP);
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
    // C libraries describe nothing around the clone call, because it returns on two stacks.
    if (rule->kind == RULE_MISSING && walk->flags & WALK_CLONE_CHILD)
        return stop(walk, END_ROOT);
    if (rule->kind == RULE_MISSING && walk->flags & WALK_CLONE_PARENT) {
        *rule = (union rule){.kind = RULE_CFA_OFFSET,
                             .cfa_register = RSP,
                             .cfa_offset = 8,
                             .return_kind = SAVED_AT_CFA,
                             .return_value = -8};
    }
    switch (rule->kind) {
    case RULE_MISSING:
        return step_by_frame_pointer(memory, walk);
    case RULE_UNSUPPORTED:
        return stop(walk, END_UNSUPPORTED_RULE);
    case RULE_ROOT:
        return stop(walk, END_ROOT);
    case RULE_SIGNAL:
        return step_out_of_signal(memory, walk);
    default:
        return step_by_rule(memory, walk, rule);
    }
}
