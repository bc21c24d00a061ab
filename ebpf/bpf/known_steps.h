// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The quick way through frames that this CPU has walked before: no search for the rule, and the stack
// is read in blocks. It takes ordinary steps only, exactly as unwind.h would, and leaves the rest to that.
#pragma once

#include "scratch.h"

enum { KNOWN_PAIR_BITS = 10, STEPS_AT_ONCE = 8 };
enum { STEP_IS_NATIVE = FRAME_IS_NATIVE, STEP_BY_FRAME_POINTER = 2, STEP_IS_ROOT = 4, STEP_FLAGS = 7 };

// The rule of a return address. The last three offsets are from the CFA, and 0 is an unchanged register.
struct known_step {
    // The address, under the salt of the description that it was found by. So nothing is ever removed.
    u64 key;
    s16 cfa_offset_and_flags;
    s16 return_offset;
    s16 frame_offset;
    s16 spare_offset;
};

// As large as a CPU's own value can be. In each pair the newer comes first.
struct known_steps {
    struct known_step pairs[1 << KNOWN_PAIR_BITS][2];
};

struct {
    MAP_NUMBER(type, MAP_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct known_steps);
} known_steps SECTION(".maps");

INLINE u64 key_of_step(const struct scratch *state)
{
    return state->walk.pc ^ state->process.salt;
}

INLINE struct known_step *pair_of(struct known_steps *known, u64 key)
{
    const u64 golden_ratio = 0x9e3779b97f4a7c15;
    return known->pairs[key * golden_ratio >> (64 - KNOWN_PAIR_BITS)];
}

INLINE bool is_ordinary(u32 kind, s32 offset)
{
    return kind == SAVED_AT_CFA ? offset < 0 && offset == (s16)offset : kind == SAVED_UNCHANGED && offset == 0;
}

INLINE bool is_ordinary_rule(const union rule *rule)
{
    return rule->kind == RULE_CFA_OFFSET && (rule->cfa_register == SP || rule->cfa_register == FP) &&
           rule->cfa_offset == (s16)(rule->cfa_offset & ~STEP_FLAGS) && rule->return_kind == SAVED_AT_CFA &&
           is_ordinary(SAVED_AT_CFA, rule->return_value) &&
           is_ordinary(rule->pointer_kinds & 15, rule->frame_pointer_value) &&
           is_ordinary(rule->pointer_kinds >> 4, rule->spare_value);
}

// The scratch has the rule of the walk's frame, from a table. The JIT's code can change unannounced.
INLINE void remember_step(const struct scratch *state)
{
    const union rule *rule = &state->rule;
    struct known_steps *known = only_element(&known_steps);
    if (!known || (rule->kind != RULE_ROOT && !is_ordinary_rule(rule)))
        return;
    u32 flags = (state->mapping.kind == MAPPING_NATIVE) * STEP_IS_NATIVE |
                (rule->cfa_register == FP) * STEP_BY_FRAME_POINTER | (rule->kind == RULE_ROOT) * STEP_IS_ROOT;
    u64 key = key_of_step(state);
    struct known_step *pair = pair_of(known, key);
    if (pair[0].key != key)
        pair[1] = pair[0];
    pair[0] = (struct known_step){key, rule->cfa_offset | flags, rule->return_value, rule->frame_pointer_value,
                                  rule->spare_value};
}

// A block is aligned, so it is readable if the word is.
INLINE bool word_in_block(struct scratch *state, u64 address, u64 *word)
{
    // An address that is not aligned keeps its low bits, and so never matches.
    if ((address & ~(sizeof(state->block) - sizeof(u64))) != state->block_start) {
        u64 start = address & -sizeof(state->block);
        state->block_start = NO_BLOCK;
        if (address % sizeof(u64) || bpf_probe_read_user(state->block, sizeof(state->block), start) != 0)
            return false;
        state->block_start = start;
    }
    OPAQUE(address);
    *word = *(u64 *)((u8 *)state->block + (address & (sizeof(state->block) - sizeof(u64))));
    return true;
}

// Changes nothing unless it succeeds or ends the walk.
INLINE bool take_known_step(struct scratch *state, struct known_steps *known)
{
    struct walk *walk = &state->walk;
    u64 key = key_of_step(state);
    const struct known_step *step = pair_of(known, key);
    step += step->key != key;
    if (step->key != key || !knows_stack_pointer(walk))
        return false;
    s64 flags = step->cfa_offset_and_flags;
    if (flags & STEP_IS_ROOT)
        return push_frame(state, flags & STEP_IS_NATIVE) && stop(walk, END_ROOT);
    u64 cfa = walk->registers[SP], return_address;
    if (flags & STEP_BY_FRAME_POINTER) {
        cfa = walk->registers[FP];
        if (!(walk->known & BIT(FP)) || (walk->indirect & BIT(FP) && !word_in_block(state, cfa, &cfa)))
            return false;
    }
    cfa += flags & ~STEP_FLAGS;
    if (!word_in_block(state, cfa + step->return_offset, &return_address))
        return false;
    return_address &= walk->address_mask;
    if (!may_return_to(walk, return_address, cfa) || !push_frame(state, flags & STEP_IS_NATIVE))
        return false;

    walk->pc = return_address - 1;
    walk->registers[SP] = cfa;
    // Offsets are negative, so this is all ones for a saved register. A branch would be hard to predict.
    u64 saves_frame = (s64)step->frame_offset >> 63, saves_spare = (s64)step->spare_offset >> 63;
    OPAQUE(saves_frame);
    OPAQUE(saves_spare);
    walk->registers[FP] ^= (walk->registers[FP] ^ (cfa + step->frame_offset)) & saves_frame;
    walk->registers[SPARE] ^= (walk->registers[SPARE] ^ (cfa + step->spare_offset)) & saves_spare;
    u32 saved = (saves_frame & BIT(FP)) | (saves_spare & BIT(SPARE));
    walk->known = ((walk->known | saved) & (BIT(FP) | BIT(SPARE))) | BIT(SP);
    walk->indirect = (walk->indirect | saved) & (BIT(FP) | BIT(SPARE));
    walk->flags &= WALK_LASTING;
    return true;
}

// Several, because a call costs more than a step where returns are guarded against speculation.
// Returns whether the next may be known too.
__attribute__((noinline)) int take_known_steps(void)
{
    struct scratch *state = only_element(&scratch);
    struct known_steps *known = only_element(&known_steps);
    if (!state || !known)
        return false;
#pragma GCC unroll 1
    for (u32 count = 0; count < STEPS_AT_ONCE; count++) {
        if (!take_known_step(state, known))
            return false;
    }
    return true;
}
