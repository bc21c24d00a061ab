// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Hands a walk that met code without a table to the agent, with the rest of the stack.
#pragma once

#include "scratch.h"
#include "task.h"

enum { MAX_COPIED_PAGES = 64 };

// Copies take at most half of the buffer, so that they never crowd out samples.
INLINE bool room_for_copies(void)
{
    return bpf_ringbuf_query(&messages, RINGBUF_UNREAD_BYTES) < bpf_ringbuf_query(&messages, RINGBUF_SIZE) / 2;
}

static long copy_one_page(u64 index, struct run *run)
{
    struct scratch *state = run->scratch;
    u64 address = state->cursor + index * PAGE_BYTES;
    bool end_is_known = state->cursor_end != 0;
    if ((end_is_known && address >= state->cursor_end) || !room_for_copies())
        return LOOP_DONE;
    struct page_message *page = bpf_ringbuf_reserve(&messages, sizeof(*page), 0);
    if (!page)
        return LOOP_DONE;
    page->envelope = state->sample.envelope;
    page->envelope.kind = MESSAGE_PAGE;
    page->address = address;
    if (bpf_probe_read_user(page->bytes, PAGE_BYTES, address) == 0) {
        bpf_ringbuf_submit(page, RINGBUF_NO_WAKEUP);
        return LOOP_ON;
    }
    bpf_ringbuf_discard(page, RINGBUF_NO_WAKEUP);
    // The red zone, or the middle of a large frame, may never have been touched.
    return end_is_known || index == 0 ? LOOP_ON : LOOP_DONE;
}

// Where the stack at `sp` ends, or 0 if that is not near. C libraries put a thread's own data at
// the top of its stack.
INLINE u64 stack_end(struct task_struct *task, u64 sp)
{
    const u64 near = 8 << 20;
    struct mm_struct *mm = KERNEL_FIELD(task, mm);
    u64 of_main_thread = KERNEL_FIELD(mm, start_stack) + 8;
    u64 thread_data = KERNEL_FIELD(task, THREAD_POINTER);
    return of_main_thread - sp < near ? of_main_thread : thread_data - sp < near ? thread_data : 0;
}

// Returns whether the agent has been given anything to finish.
INLINE bool hand_over_walk(struct run *run, struct task_struct *task)
{
    struct scratch *state = run->scratch;
    struct walk *walk = &state->walk;
    if (walk->end != END_NO_MAPPING && walk->end != END_NO_TABLE)
        return false;
    // Their values lie in the frames that are done, which are not copied.
    u64 unused;
    read_register(NULL, walk, FP, &unused);
    read_register(NULL, walk, SPARE, &unused);
    read_register(NULL, walk, LINK, &unused);

    struct walk_message *message = bpf_ringbuf_reserve(&messages, sizeof(*message), 0);
    if (!message)
        return false;
    message->envelope = state->sample.envelope;
    message->envelope.kind = MESSAGE_WALK;
    message->walk = *walk;
    bpf_ringbuf_submit(message, RINGBUF_NO_WAKEUP);

    state->cursor = (walk->registers[SP] - RED_ZONE) & ~(u64)(PAGE_BYTES - 1);
    state->cursor_end = stack_end(task, walk->registers[SP]);
    bpf_loop(MAX_COPIED_PAGES, copy_one_page, run, 0);
    return true;
}
