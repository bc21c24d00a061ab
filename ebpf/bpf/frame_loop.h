// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Takes a walk from its first frame to its last.
#pragma once

#include "scratch.h"

// Global, so that the verifier checks the search and the step apart instead of each pair of paths.
__attribute__((noinline)) int locate_frame(void)
{
    struct scratch *state = only_element(&scratch);
    struct memory memory = {only_element(&pool)};
    return state && memory.pool &&
           locate(&memory, state->process.mappings, state->process.mapping_count, &state->walk, &state->mapping,
                  &state->rule);
}

__attribute__((noinline)) int describe_managed_frame(void)
{
    struct scratch *state = only_element(&scratch);
    if (!state)
        return 0;
    struct jit_run run = {NULL, &state->jit};
    find_managed_rule(&run, &state->walk, &state->mapping, &state->rule);
    return 0;
}

static long walk_one_frame(u64 index, struct run *run)
{
    struct scratch *state = run->scratch;
    if (!locate_frame() || !push_word(&state->sample, &state->sample.user_frames, state->walk.pc))
        return LOOP_DONE;
    if (needs_managed_rule(&state->mapping, &state->rule))
        describe_managed_frame();
    bool is_native = state->mapping.kind == MAPPING_NATIVE && state->rule.kind != RULE_MISSING;
    OPAQUE(index);
    state->frame_bottoms[index & (MAX_FRAMES - 1)] = state->walk.registers[SP] | is_native;
    return step(&run->memory, &state->walk, &state->rule) ? LOOP_ON : LOOP_DONE;
}

// The scratch has the walk at its start.
INLINE void walk_frames(struct run *run)
{
    struct scratch *state = run->scratch;
    state->mapping.length = 0;
    state->jit.misses = 0;
    if (state->walk.end == END_NOT_YET)
        bpf_loop(MAX_FRAMES, walk_one_frame, run, 0);
    state->sample.end = state->walk.end == END_NOT_YET ? END_TOO_DEEP : state->walk.end;
    state->sample.walk_flags = state->walk.flags;
}
