// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads the async callers of a .NET 8 to 10 thread from its heap.
//
// Strategy. The stack is searched for words that point at or into a task or a state machine's box.
// Stale words do so too, so this reports every such candidate, with the frames that point at it and
// with its chain of waiters. The agent knows the frames' methods, and picks the one that runs.
//
// Assumptions. 64-bit CoreCLR. The agent has checked the layout; see dotnet/src/heap.
//
// Gaps. Of a frame, only the top 4 KiB are searched, and no registers are.
#pragma once

#include "chain.h"
#include "search.h"

static long report_one_candidate(u64 index, struct look *look)
{
    (void)look;
    report_candidate(index);
    return LOOP_ON;
}

INLINE void look_at_heap(struct look *look)
{
    struct heap *heap = look->heap;
    heap->start = word_at(heap->process.layout.heap_start_at);
    heap->end = word_at(heap->process.layout.heap_end_at);
    heap->callee_waits = heap->searched = heap->unhinted = heap->full = 0;
    heap->sighting_count = heap->candidate_count = 0;
    __builtin_memset(heap->seen, 0, sizeof(heap->seen));

    // The last frame has no known top.
    u32 frames = look->scratch->sample.user_frames;
    bpf_loop(frames ? frames - 1 : 0, visit_frame, look, 0);
    bpf_loop(heap->candidate_count, report_one_candidate, look, 0);
    push_item(look->scratch, ITEM_SEARCHED, 0, heap->searched, 0);
    bpf_loop(heap->candidate_count, walk_chain, look, 0);
}

__attribute__((noinline)) int add_heap_evidence(void)
{
    struct look look = {only_element(&scratch), only_element(&dotnet_scratch)};
    if (!look.scratch || !look.heap)
        return 0;
    struct sample *sample = &look.scratch->sample;
    const struct dotnet_process *process = bpf_map_lookup_elem(&dotnet_layouts, &sample->process);
    // After an exec, the serial is 0.
    if (!process || sample->serial == 0 || sample->evidence != EVIDENCE_NONE)
        return 0;
    look.heap->process = *process;
    sample->evidence = EVIDENCE_HEAP;
    sample->evidence_words = 0;

    // A thread in native code does not hold up a collection, and may be the one that runs it.
    u64 moving_at = look.heap->process.layout.moving_at;
    bool moving = u32_at(moving_at) != 0;
    if (!moving)
        look_at_heap(&look);
    if (moving || u32_at(moving_at) != 0) {
        sample->evidence_words = 0;
        push_item(look.scratch, ITEM_MOVING, 0, 0, 0);
    }
    return 0;
}
