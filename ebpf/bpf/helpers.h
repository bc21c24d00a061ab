// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's BPF interface. The numbers are those of include/uapi/linux/bpf.h.
#pragma once

#include "types.h"

#define MAP_NUMBER(name, value) int(*name)[value]
#define MAP_TYPE(name, type) type *name

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_ARRAY_OF_MAPS = 12, MAP_RINGBUF = 27 };
enum { MAP_MMAPABLE = 1 << 10 };
enum { UPDATE_IF_NEW = 1 };
enum { RINGBUF_NO_WAKEUP = 1, RINGBUF_FORCE_WAKEUP = 2 };
enum { RINGBUF_UNREAD_BYTES = 0, RINGBUF_SIZE = 1 };

#ifdef __bpf__
#define SECTION(name) __attribute__((section(name), used))

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;
static long (*const bpf_get_stack)(void *context, void *frames, u32 size, u64 flags) = (void *)67;
static long (*const bpf_probe_read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_seq_write)(void *file, const void *data, u32 size) = (void *)127;
static long (*const bpf_ringbuf_output)(void *map, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const bpf_ringbuf_reserve)(void *map, u64 size, u64 flags) = (void *)131;
static void (*const bpf_ringbuf_submit)(void *data, u64 flags) = (void *)132;
static void (*const bpf_ringbuf_discard)(void *data, u64 flags) = (void *)133;
static u64 (*const bpf_ringbuf_query)(void *map, u64 what) = (void *)134;
static void *(*const bpf_get_current_task_btf)(void) = (void *)158;
static void *(*const bpf_task_pt_regs)(void *task) = (void *)175;
static long (*const bpf_loop)(u32 times, void *callback, void *context, u64 flags) = (void *)181;
#else
#define SECTION(name)

// remote.c defines these.
static void *bpf_map_lookup_elem(void *map, const void *key);
static long bpf_probe_read_user(void *to, u32 size, u64 from);
static long bpf_loop(u32 times, void *callback, void *context, u64 flags);
#endif

// The system call that a thread is in, if its number is not negative.
struct system_call {
    s64 number;
    u64 first_argument;
    u64 second_argument;
    u64 result;
};
enum { NO_CALL = -1 };

enum { LOOP_ON = 0, LOOP_DONE = 1 };

INLINE void *only_element(void *map)
{
    u32 key = 0;
    return bpf_map_lookup_elem(map, &key);
}

// Never sleeps: a page that is not in memory counts as unreadable.
INLINE bool read_user_word(u64 address, u64 *word)
{
    return bpf_probe_read_user(word, sizeof(*word), address) == 0;
}
