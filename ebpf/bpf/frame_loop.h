// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Takes a walk from its first frame to its last.
#pragma once

#include "known_steps.h"

// Global, so that the verifier checks the search and the step apart instead of each pair of paths.
__attribute__((noinline)) int locate_frame(void)
{
    struct scratch *state = only_element(&scratch);
    if (!state || !locate(NULL, state->process.mappings, state->process.mapping_count, &state->walk, &state->mapping,
                          &state->rule))
        return false;
    // The first frame is at another address each time.
    if (state->sample.user_frames)
        remember_step(state);
    return true;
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

__attribute__((noinline)) int leave_frame(void)
{
    struct scratch *state = only_element(&scratch);
    return state && step(NULL, &state->walk, &state->rule);
}

static long walk_some_frames(u64 index, struct run *run)
{
    struct scratch *state = run->scratch;
    if (index > 0 && take_known_steps())
        return LOOP_ON;
    if (state->walk.end != END_NOT_YET || state->sample.user_frames >= MAX_FRAMES || !locate_frame() ||
        !push_frame(state, state->mapping.kind == MAPPING_NATIVE && state->rule.kind != RULE_MISSING))
        return LOOP_DONE;
    if (needs_managed_rule(&state->mapping, &state->rule))
        describe_managed_frame();
    int goes_on = leave_frame();
    OPAQUE(goes_on);
    return goes_on ? LOOP_ON : LOOP_DONE;
}

// The scratch has the walk at its start.
INLINE void walk_frames(struct run *run)
{
    struct scratch *state = run->scratch;
    state->mapping.length = 0;
    state->jit.misses = 0;
    state->block_start = NO_BLOCK;
    if (state->walk.end == END_NOT_YET)
        bpf_loop(MAX_FRAMES, walk_some_frames, run, 0);
    state->sample.end = state->walk.end == END_NOT_YET ? END_TOO_DEEP : state->walk.end;
    state->sample.walk_flags = state->walk.flags;
}
