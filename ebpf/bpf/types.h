// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the BPF build and the host build share. No system header is used, so the object is the same
// on every machine.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)
#define INLINE static inline __attribute__((always_inline))

// Hides what the compiler knows of a value, so that it keeps a check or a mask that the verifier needs.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
