// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Notes where the sampled thread stands in its app's ring. docs/ring.md gives the layout.
//
// The thread is interrupted, so its lane and its dispatchers stand still.
#pragma once

#include "scratch.h"

enum {
    RING_CONTROL = 64,
    RING_DIRECTORY = 4096,
    RING_BUCKETS = 256,
    RING_BUCKET_ENTRIES = 16,
    RING_LANE_CONTROLS = 0x9000,
    RING_LANE_CONTROL_BYTES = 128,
    RING_MAX_LANES = 2048,
    RING_MAX_CHAIN = 1024,
};

struct lane_control {
    u64 head;
    u64 synced;
    u64 innermost;
};

struct dispatch {
    u64 current;
    u64 origin_and_depth;
};

struct link {
    u64 caller;
    u64 address;
};

// The lane of `thread`, or a number that is too large.
__attribute__((noinline)) u32 find_lane(u64 ring, u32 thread)
{
    u64 bucket[RING_BUCKET_ENTRIES];
    bpf_probe_read_user(bucket, sizeof(bucket), ring + RING_DIRECTORY + thread % RING_BUCKETS * sizeof(bucket));
    for (u32 entry = 0; entry < RING_BUCKET_ENTRIES; entry++) {
        if ((u32)bucket[entry] == thread)
            return bucket[entry] >> 32;
    }
    return RING_MAX_LANES;
}

// False only if the thread is sure to be in no dispatcher. One that has no lane has never been.
INLINE bool may_be_dispatching(u64 ring, u32 thread)
{
    u64 lane = find_lane(ring, thread), innermost, dispatcher;
    u64 control = ring + RING_LANE_CONTROLS + lane * RING_LANE_CONTROL_BYTES;
    return lane < RING_MAX_LANES &&
           !(read_user_word(control + __builtin_offsetof(struct lane_control, innermost), &innermost) && innermost &&
             read_user_word(innermost, &dispatcher) && dispatcher == 0);
}

static long copy_one_link(u64 index, struct run *run)
{
    (void)index;
    struct scratch *state = run->scratch;
    struct link link;
    if (state->cursor == 0 || bpf_probe_read_user(&link, sizeof(link), state->cursor) != 0 ||
        !push_evidence(&state->sample, link.address))
        return LOOP_DONE;
    state->cursor = link.caller;
    return LOOP_ON;
}

// For a thread whose records say nothing yet: it is in one long poll, or its lane was full.
INLINE void copy_dispatcher(struct run *run, u64 innermost)
{
    struct sample *sample = &run->scratch->sample;
    struct dispatch dispatch;
    u64 address;
    if (!read_user_word(innermost, &address))
        return;
    if (address == 0) {
        sample->evidence = EVIDENCE_IDLE;
        return;
    }
    if (bpf_probe_read_user(&dispatch, sizeof(dispatch), address) != 0)
        return;
    push_evidence(sample, dispatch.origin_and_depth);
    run->scratch->cursor = dispatch.current;
    bpf_loop(RING_MAX_CHAIN, copy_one_link, run, 0);
    if (push_evidence(sample, run->scratch->cursor != 0))
        sample->evidence = EVIDENCE_DISPATCH;
}

INLINE void add_ring_evidence(struct run *run)
{
    struct sample *sample = &run->scratch->sample;
    u64 ring = run->scratch->process.ring;
    u64 lease = run->scratch->process.lease;
    u64 lane = find_lane(ring, sample->own_thread);
    struct lane_control control;
    u64 current_lease;
    if (lane >= RING_MAX_LANES || !read_user_word(ring + RING_CONTROL, &current_lease) ||
        bpf_probe_read_user(&control, sizeof(control), ring + RING_LANE_CONTROLS + lane * RING_LANE_CONTROL_BYTES))
        return;
    if (lease == 0 || current_lease != lease || control.synced != lease) {
        copy_dispatcher(run, control.innermost);
    } else if (push_evidence(sample, lane) && push_evidence(sample, control.head)) {
        sample->evidence = EVIDENCE_LANE;
    }
}
