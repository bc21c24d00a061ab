// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the unwind rule of an address in the pool. src/encode.rs writes what this reads.
//
// The file that includes this defines `struct memory` and
//     u32 pool_word(const struct memory *, u32 index)
//     bool pool_holds(u32 index)     whether the item that starts at `index` can be read
#pragma once

#include "types.h"

// A mapping list is an array of these, by rising address.
enum {
    MAPPING_START_LOW,
    MAPPING_START_HIGH,
    MAPPING_LENGTH,
    MAPPING_FILE_OFFSET,
    MAPPING_TABLE,
    MAPPING_KIND,
    MAPPING_WORDS
};
// The last two are .NET's code.
enum mapping_kind { MAPPING_NATIVE, MAPPING_PRECOMPILED, MAPPING_JIT };
// In place of a table's index.
enum { TABLE_NOT_READY = 0, TABLE_NONE = 1 };
// A table starts with these. The directory has the index of the first row of each chunk of code,
// and a row is `offset in the chunk << 16 | rule number`.
enum { TABLE_FIRST_CHUNK, TABLE_CHUNKS, TABLE_ROWS, TABLE_RULES, TABLE_DIRECTORY };
enum { CHUNK_BITS = 12, MAPPING_COUNT_BITS = 17, RULE_WORDS = 5 };

enum rule_kind {
    RULE_MISSING,
    RULE_UNSUPPORTED,
    RULE_ROOT,
    RULE_SIGNAL,
    RULE_CFA_OFFSET, // cfa = register + cfa_offset
    RULE_CFA_SAVED,  // cfa = *(register + cfa_offset) + cfa_addend
    RULE_CFA_PLT,    // cfa = sp + 8, and 8 more if pc % 16 >= cfa_offset
};

enum saved_kind {
    SAVED_UNCHANGED,
    SAVED_AT_CFA,           // *(cfa + value)
    SAVED_AT_FRAME_POINTER, // *(frame pointer + value)
    SAVED_IN_REGISTER,      // register number `value`
    SAVED_LOST,
};

union rule {
    u32 words[RULE_WORDS];
    struct {
        u8 kind;
        u8 cfa_register;
        u8 return_kind;
        u8 pointer_kinds; // the frame pointer's in the low half, the spare's in the high half
        s32 cfa_offset;
        s32 return_value;
        s32 frame_pointer_value;
        s16 cfa_addend;
        s16 spare_value;
    };
};

struct mapping {
    u64 start;
    u32 length;
    u32 file_offset;
    u32 table;
    u32 kind;
};

// `amount` if `value <= key`, else 0, for numbers below 2^63. Without a branch, the verifier sees
// one path through a search instead of one per outcome.
INLINE u32 if_not_above(u64 value, u64 key, u32 amount)
{
    s64 difference = (s64)(key - value);
    OPAQUE(difference);
    s64 above = difference >> 63;
    OPAQUE(above);
    return amount & ~(u32)above;
}

INLINE u64 mapping_start(const struct memory *memory, u32 entry)
{
    return pool_word(memory, entry + MAPPING_START_LOW) | (u64)pool_word(memory, entry + MAPPING_START_HIGH) << 32;
}

INLINE bool holds(const struct mapping *mapping, u64 address)
{
    return address - mapping->start < mapping->length;
}

// Puts the mapping of `address` in `found`, which may hold it already.
INLINE bool find_mapping(const struct memory *memory, u32 list, u32 count, u64 address, struct mapping *found)
{
    if (holds(found, address))
        return true;
    if (count == 0 || !pool_holds(list))
        return false;
    u32 entry = list;
    for (u32 round = 0; round < MAPPING_COUNT_BITS && count > 1; round++) {
        u32 half = count / 2;
        entry += if_not_above(mapping_start(memory, entry + half * MAPPING_WORDS), address, half * MAPPING_WORDS);
        count -= half;
    }
    found->start = mapping_start(memory, entry);
    found->length = pool_word(memory, entry + MAPPING_LENGTH);
    found->file_offset = pool_word(memory, entry + MAPPING_FILE_OFFSET);
    found->table = pool_word(memory, entry + MAPPING_TABLE);
    found->kind = pool_word(memory, entry + MAPPING_KIND);
    return holds(found, address);
}

INLINE u32 find_rule_number(const struct memory *memory, u32 table, u32 offset)
{
    u32 chunk = (offset >> CHUNK_BITS) - pool_word(memory, table + TABLE_FIRST_CHUNK);
    if (chunk >= pool_word(memory, table + TABLE_CHUNKS))
        return 0;
    u32 first = pool_word(memory, table + TABLE_DIRECTORY + chunk);
    // The row before the chunk's first holds until that one starts.
    u32 count = pool_word(memory, table + TABLE_DIRECTORY + chunk + 1) - first + 1;
    u32 row = table + pool_word(memory, table + TABLE_ROWS) + first - 1;
    u32 key = (offset & ((1 << CHUNK_BITS) - 1)) << 16 | 0xffff;
    for (u32 round = 0; round <= CHUNK_BITS && count > 1; round++) {
        u32 half = count / 2;
        row += if_not_above(pool_word(memory, row + half), key, half);
        count -= half;
    }
    return pool_word(memory, row) & 0xffff;
}

INLINE void find_rule(const struct memory *memory, const struct mapping *mapping, u64 address, union rule *rule)
{
    u32 table = mapping->table;
    if (table == TABLE_NONE) {
        rule->kind = RULE_MISSING;
        return;
    }
    u32 number = find_rule_number(memory, table, (u32)(address - mapping->start) + mapping->file_offset);
    u32 at = table + pool_word(memory, table + TABLE_RULES) + number * RULE_WORDS;
    for (u32 word = 0; word < RULE_WORDS; word++)
        rule->words[word] = pool_word(memory, at + word);
}
