// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Searches the stack for tasks and boxes, and reports which frames point at which of them.
#pragma once

#include "objects.h"

enum { MAX_UNHINTED = 64 };
// Of Task.m_stateFlags.
enum { TASK_DELEGATE_INVOKED = 0x20000, TASK_COMPLETED = 0x1600000 };

INLINE void load_words_before(struct heap *heap, u64 address)
{
    if (bpf_probe_read_user(heap->near, sizeof(heap->near), address - sizeof(heap->near)) == 0)
        return;
    // The page before a region's first object is not mapped.
    u64 bytes = masked(address, sizeof(heap->near));
    bpf_probe_read_user((u8 *)heap->near + masked(-address, sizeof(heap->near)), bytes, address - bytes);
}

static long step_back(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    u64 word = *AT(heap->near, NEAR_WORDS - 1 - index);
    if (!may_be_type(heap, word) || !classify(word & ~(u64)TYPE_MARK))
        return LOOP_ON;
    heap->found = index + 1;
    return LOOP_DONE;
}

static long compare_candidate(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    struct candidate *candidate = AT(heap->candidates, index);
    heap->found = heap->object - candidate->object < candidate->size;
    return heap->found ? LOOP_DONE : LOOP_ON;
}

// Notes the task or box that `address` points at or into, if there is one.
__attribute__((noinline)) int add_candidate(u64 address)
{
    struct look look = {NULL, only_element(&dotnet_scratch)};
    struct heap *heap = look.heap;
    if (!heap)
        return 0;
    heap->object = address;
    heap->found = false;
    bpf_loop(heap->candidate_count, compare_candidate, &look, 0);
    if (heap->found)
        return 0;

    u64 object = address, type = word_at(address);
    // Nothing need point at the start of a pooled box while it runs.
    if (!may_be_type(heap, type) || !classify(type & ~(u64)TYPE_MARK)) {
        load_words_before(heap, address);
        bpf_loop(NEAR_WORDS, step_back, &look, 0);
        if (!heap->found)
            return 0;
        object -= heap->found * sizeof(u64);
        type = *AT(heap->near, NEAR_WORDS - heap->found);
    }
    type &= ~(u64)TYPE_MARK;
    bool is_any_object = heap->takes_any_object && object == address;
    if (heap->shape.kind < KIND_TASK && !is_any_object)
        return 0;
    u32 size = size_of_object(type);
    if (address - object >= size)
        return 0;
    if (heap->candidate_count >= MAX_CANDIDATES) {
        heap->full = true;
        return 0;
    }
    struct candidate *candidate = AT(heap->candidates, heap->candidate_count++);
    *candidate = (struct candidate){.object = object, .type = type, .size = size, .kind = heap->shape.kind};
    candidate->shape_known = heap->shape_known;
    candidate->wanted = heap->shape.kind < KIND_TASK;
    // A state machine that is a class is the last field of its box.
    if (!heap->shape_known || heap->shape.inner)
        candidate->held = word_at(object + size - sizeof(u64));
    return 0;
}

static long search_word(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    u64 word = *AT(heap->frame_words, index);
    if (word % sizeof(u64) || !in_heap(heap, word))
        return LOOP_ON;
    if (heap->sighting_count >= MAX_SIGHTINGS) {
        heap->full = true;
        return LOOP_DONE;
    }
    *AT(heap->sightings, heap->sighting_count++) = (struct sighting){word, heap->frame};
    u64 *seen = AT(heap->seen, word / sizeof(u64));
    if (*seen != word || heap->takes_any_object)
        add_candidate(word);
    *seen = word;
    return LOOP_ON;
}

// Returns whether all that it found had room. Locals are at the top of a frame.
__attribute__((noinline)) int search_frame(u32 frame)
{
    struct look look = {only_element(&scratch), only_element(&dotnet_scratch)};
    if (!look.scratch || !look.heap)
        return false;
    u64 bottom = *AT(look.scratch->frame_bottoms, frame);
    u64 top = *AT(look.scratch->frame_bottoms, frame + 1) & ~(u64)FRAME_IS_NATIVE;
    if (bottom & FRAME_IS_NATIVE)
        return true;
    u64 bytes = top - bottom;
    OPAQUE(bytes);
    if (bytes > sizeof(look.heap->frame_words))
        bytes = sizeof(look.heap->frame_words);
    if (bpf_probe_read_user(look.heap->frame_words, bytes, top - bytes) != 0)
        return false;
    look.heap->frame = frame;
    bpf_loop(bytes / sizeof(u64), search_word, &look, 0);
    return !look.heap->full;
}

__attribute__((noinline)) int hint_of(u32 frame)
{
    struct scratch *state = only_element(&scratch);
    struct heap *heap = only_element(&dotnet_scratch);
    if (!state || !heap || frame == 0 || *AT(state->frame_bottoms, frame) & FRAME_IS_NATIVE)
        return HINT_ORDINARY;
    u64 place = (u64)state->sample.kernel_frames + frame;
    OPAQUE(place);
    if (place >= MAX_SAMPLE_WORDS)
        return HINT_ORDINARY;
    struct dotnet_key key = {heap->process.epoch, state->sample.words[place]};
    const u32 *hint = bpf_map_lookup_elem(&dotnet_hints, &key);
    if (hint)
        return *hint;
    if (heap->unhinted++ < MAX_UNHINTED)
        push_item(state, ITEM_UNHINTED, 0, frame, 0);
    return HINT_RESUMES;
}

static long visit_frame(u64 frame, struct look *look)
{
    struct heap *heap = look->heap;
    int hint = hint_of(frame);
    heap->takes_any_object = hint == HINT_STARTS;
    // Once there is no more room, the agent still learns which frames have no hints.
    if (hint != HINT_ORDINARY && !heap->full)
        heap->full = (heap->callee_waits && !search_frame(frame - 1)) || !search_frame(frame);
    heap->callee_waits = hint == HINT_ORDINARY;
    if (!heap->full)
        heap->searched = frame + 1;
    return hint >= HINT_LAST ? LOOP_DONE : LOOP_ON;
}

static long report_sighting(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    struct candidate *candidate = AT(heap->candidates, heap->candidate);
    struct sighting *sighting = AT(heap->sightings, index);
    u64 offset = sighting->address - candidate->object;
    if (sighting->address == candidate->held)
        offset = OFFSET_HELD;
    else if (offset >= candidate->size)
        return LOOP_ON;
    candidate->wanted |= offset != 0;
    push_item(look->scratch, ITEM_SIGHTING, 0, sighting->frame, offset);
    return LOOP_ON;
}

// Also decides whether its chain is worth a walk: most tasks on a stack are only being awaited.
__attribute__((noinline)) int report_candidate(u32 index)
{
    struct look look = {only_element(&scratch), only_element(&dotnet_scratch)};
    if (!look.scratch || !look.heap)
        return 0;
    struct candidate *candidate = AT(look.heap->candidates, index);
    u32 flags = candidate->kind == KIND_TASK ? u32_at(candidate->object + look.heap->process.layout.task_flags) : 0;
    bool runs_delegate = (flags & (TASK_DELEGATE_INVOKED | TASK_COMPLETED)) == TASK_DELEGATE_INVOKED;
    candidate->wanted |= runs_delegate || candidate->kind == KIND_RUNTIME_TASK;
    push_item(look.scratch, ITEM_CANDIDATE, candidate->shape_known, runs_delegate, 0);
    push_evidence(&look.scratch->sample, candidate->type);
    look.heap->candidate = index;
    bpf_loop(look.heap->sighting_count, report_sighting, &look, 0);
    return 0;
}
