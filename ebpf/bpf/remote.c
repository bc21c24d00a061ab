// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The sampler, built for the agent. It samples a thread that is off the CPU, from outside.

#include "dotnet/evidence.h"
#include "frame_loop.h"
#include "ring.h"
#include "threads.h"

// src/remote.rs mirrors both.
enum remote_map { REMOTE_LAYOUTS, REMOTE_SHAPES, REMOTE_HINTS };
struct remote {
    const void *context;
    const u32 *pool;
    bool (*read)(const void *context, u64 address, void *to, u32 size);
    bool (*look_up)(const void *context, u32 map, const void *key, void *value);
    void (*deliver)(const void *context, const void *sample, u64 size, const struct walk *walk);
};

// What stands in for the maps.
struct session {
    const struct remote *remote;
    struct scratch scratch;
    struct heap heap;
    struct dotnet_process layout;
    struct dotnet_shape shape;
    u32 hint;
};

static _Thread_local struct session *session;

static void *look_up(enum remote_map map, const void *key, void *value)
{
    return session->remote->look_up(session->remote->context, map, key, value) ? value : NULL;
}

static void *bpf_map_lookup_elem(void *map, const void *key)
{
    if (map == &scratch)
        return &session->scratch;
    if (map == &dotnet_scratch)
        return &session->heap;
    if (map == &dotnet_layouts)
        return look_up(REMOTE_LAYOUTS, key, &session->layout);
    if (map == &dotnet_shapes)
        return look_up(REMOTE_SHAPES, key, &session->shape);
    return map == &dotnet_hints ? look_up(REMOTE_HINTS, key, &session->hint) : NULL;
}

static const u32 *segment_words(u32 number)
{
    return pool_holds(number * SEGMENT_WORDS) ? session->remote->pool + number * SEGMENT_WORDS : NULL;
}

static long bpf_probe_read_user(void *to, u32 size, u64 from)
{
    return session->remote->read(session->remote->context, from, to, size) ? 0 : -1;
}

static long bpf_loop(u32 times, void *callback, void *context, u64 flags)
{
    (void)flags;
    long (*turn)(u64, void *) = callback;
    for (u64 index = 0; index < times; index++) {
        if (turn(index, context) == LOOP_DONE)
            return index + 1;
    }
    return times;
}

static void sample_sleeper(const struct remote *remote, const struct sleeper *sleeper)
{
    const struct process *process = &sleeper->description;
    if (!(process->flags & PROCESS_MANAGED) && !may_be_dispatching(process->ring, sleeper->own_thread))
        return;
    struct run run = {&session->scratch};
    struct sample *sample = &run.scratch->sample;
    run.scratch->process = *process;
    run.scratch->walk = sleeper->walk;
    sample->image = process->image;
    sample->process = sleeper->process;
    sample->thread = sleeper->thread;
    sample->own_thread = sleeper->own_thread;
    sample->serial = process->serial;
    sample->absence = sleeper->absence;
    walk_frames(&run);
    if (process->ring)
        add_ring_evidence(&run);
    add_heap_evidence();
    u64 size = __builtin_offsetof(struct sample, words) + words_used(sample) * sizeof(u64);
    remote->deliver(remote->context, sample, size, &run.scratch->walk);
}

// Delivers nothing if the thread is sure to be in no async code.
void awaitscope_sample_sleeper(const struct remote *remote, const struct sleeper *sleeper)
{
    struct session own = {.remote = remote};
    session = &own;
    sample_sleeper(remote, sleeper);
    session = NULL;
}
