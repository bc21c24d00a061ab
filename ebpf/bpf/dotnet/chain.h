// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Follows a candidate from waiter to waiter. A chain without ITEM_END was too long.
#pragma once

#include "objects.h"

enum { MAX_HOPS = 320, USUAL_BOX_BYTES = 128, MAX_RAW_WORDS = 64, ARRAY_ELEMENTS = 16, NO_STATE = 0x80000000 };

INLINE bool end_chain(struct scratch *state, enum dotnet_end end)
{
    push_item(state, ITEM_END, end, 0, 0);
    return false;
}

// One read for all fields is cheaper than one for each. The next page may not be mapped.
INLINE void load_object(struct heap *heap, u64 object)
{
    u64 bytes = PAGE_BYTES - object % PAGE_BYTES;
    OPAQUE(bytes);
    if (bytes > USUAL_BOX_BYTES)
        bytes = USUAL_BOX_BYTES;
    heap->near_bytes = bpf_probe_read_user(heap->near, bytes, object) == 0 ? bytes : 0;
}

// `address` is in or near the `object` that was loaded last.
INLINE u64 field_at(const struct heap *heap, u64 object, u64 address)
{
    u64 offset = (address & ~(u64)7) - object;
    return offset < heap->near_bytes ? *AT(heap->near, offset / sizeof(u64)) >> address % 8 * 8 : word_at(address);
}

// Sends a box of a new type whole, so that the agent can find the state once it knows where.
INLINE bool push_raw_object(struct scratch *state, u64 object, u64 type)
{
    u64 count = size_of_object(type) / sizeof(u64);
    OPAQUE(count);
    if (count > MAX_RAW_WORDS)
        count = MAX_RAW_WORDS;
    if (!push_item(state, ITEM_OBJECT, false, count, NO_STATE) || !push_evidence(&state->sample, type))
        return false;
    u64 used = words_used(&state->sample);
    if (used > MAX_SAMPLE_WORDS - MAX_RAW_WORDS ||
        bpf_probe_read_user(&state->sample.words[used], count * sizeof(u64), object) != 0)
        return false;
    state->sample.evidence_words += count;
    return true;
}

// A waiter that has given up leaves a gap in the list. Returns how many are left.
__attribute__((noinline)) int pick_waiter(u64 array, u32 used)
{
    struct heap *heap = only_element(&dotnet_scratch);
    u64 bytes = (u64)used * sizeof(u64);
    OPAQUE(bytes);
    u64 waiters[MAX_WAITERS] = {0};
    if (!heap || bytes > sizeof(waiters))
        return MAX_WAITERS;
    bpf_probe_read_user(waiters, bytes, array + ARRAY_ELEMENTS);
    u32 count = 0;
    heap->object = 0;
    for (u32 index = 0; index < MAX_WAITERS; index++) {
        // No branch, which the verifier would have to follow both ways each time.
        u64 sign = waiters[index] | -waiters[index];
        OPAQUE(sign);
        count += sign >> 63;
        heap->object |= waiters[index];
    }
    return count;
}

__attribute__((noinline)) int visit_object(void)
{
    struct scratch *state = only_element(&scratch);
    struct heap *heap = only_element(&dotnet_scratch);
    if (!state || !heap)
        return false;
    u64 object = heap->object;
    if (object == 0)
        return end_chain(state, CHAIN_NO_WAITER);
    load_object(heap, object);
    u64 type = field_at(heap, object, object) & ~(u64)TYPE_MARK;
    if (!may_be_type(heap, type) || !classify(type))
        return end_chain(state, CHAIN_UNREADABLE);
    const struct dotnet_shape *shape = &heap->shape;

    bool is_box = shape->kind == KIND_BOX || shape->kind == KIND_ITERATOR_BOX;
    u64 machine = is_box && shape->inner ? field_at(heap, object, object + shape->inner) : object;
    if (!heap->shape_known && shape->kind == KIND_TASK) {
        if (!push_raw_object(state, object, type))
            return false;
    } else {
        // A finished box has let go of its state machine.
        u32 number = is_box && shape->state && machine ? field_at(heap, object, machine + shape->state) : NO_STATE;
        if (!push_item(state, ITEM_OBJECT, heap->shape_known, 0, number) || !push_evidence(&state->sample, type))
            return false;
    }
    if (shape->next == 0 || machine == 0)
        return end_chain(state, machine ? CHAIN_OTHER : CHAIN_NO_WAITER);
    heap->object = field_at(heap, object, (shape->kind == KIND_ITERATOR_BOX ? machine : object) + shape->next);
    // The delegate of a static method is its own target.
    if (heap->object == object)
        return end_chain(state, CHAIN_OTHER);
    if (shape->kind == KIND_LIST && pick_waiter(heap->object, u32_at(object + shape->state)) > 1)
        return end_chain(state, CHAIN_SEVERAL);
    if (shape->kind == KIND_RUNTIME_TASK)
        heap->continuation = field_at(heap, object, object + shape->inner);
    return true;
}

static long find_continuation(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    struct sighting *sighting = AT(heap->sightings, index);
    if (sighting->address == heap->continuation)
        push_item(look->scratch, ITEM_SIGHTING, 0, sighting->frame, 0);
    return LOOP_ON;
}

// The heap's `shape` is still that of the continuations' task.
__attribute__((noinline)) int visit_continuation(void)
{
    struct look look = {only_element(&scratch), only_element(&dotnet_scratch)};
    struct heap *heap = look.heap;
    if (!look.scratch || !heap)
        return false;
    u64 at = heap->continuation;
    load_object(heap, at);
    if (heap->near_bytes == 0)
        return end_chain(look.scratch, CHAIN_UNREADABLE);
    if (!push_item(look.scratch, ITEM_CONTINUATION, 0, 0, field_at(heap, at, at + heap->shape.state)) ||
        !push_evidence(&look.scratch->sample, field_at(heap, at, at + heap->shape.continuation_resume)))
        return false;
    // The list of a running task still starts where it was resumed. Only the stack says how far it has got.
    if (heap->hops == 1)
        bpf_loop(heap->sighting_count, find_continuation, &look, 0);
    heap->continuation = field_at(heap, at, at + heap->shape.continuation_next);
    return true;
}

static long take_hop(u64 index, struct look *look)
{
    (void)index;
    look->heap->hops += look->heap->continuation == 0;
    int goes_on = look->heap->continuation ? visit_continuation() : visit_object();
    OPAQUE(goes_on);
    return goes_on ? LOOP_ON : LOOP_DONE;
}

static long walk_chain(u64 index, struct look *look)
{
    struct heap *heap = look->heap;
    struct candidate *candidate = AT(heap->candidates, index);
    if (!candidate->wanted)
        return LOOP_ON;
    if (!push_item(look->scratch, ITEM_CHAIN, 0, index, 0))
        return LOOP_DONE;
    heap->object = candidate->object;
    heap->continuation = heap->hops = 0;
    bpf_loop(MAX_HOPS, take_hop, look, 0);
    return LOOP_ON;
}
