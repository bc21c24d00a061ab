//! Unwind tables in the form that `bpf/tables.h` reads.

use awaitscope_symbolizer::unwind::{Cfa, Row, Rule, Saved, UnwindTable};

const CHUNK_BITS: u32 = 12;
const HEADER_WORDS: usize = 4;
const RULE_WORDS: usize = 5;

/// A table's words. They hold no absolute index, so they can lie anywhere in the pool.
pub fn table_words(table: &UnwindTable) -> Vec<u32> {
    let rows = table.rows();
    let chunk_of = |row: &Row| row.offset >> CHUNK_BITS;
    let chunks = rows.first().map_or(0, chunk_of)..rows.last().map_or(0, |last| chunk_of(last) + 1);
    let rows_at = HEADER_WORDS + chunks.len() + 1;
    // Row 0 stands for all that is before the first, and has rule 0, which is `Missing`.
    let rules_at = rows_at + 1 + rows.len();

    let mut words = Vec::with_capacity(rules_at + RULE_WORDS * table.rules().len());
    words.extend([chunks.start, chunks.len() as u32]);
    words.extend([rows_at as u32, rules_at as u32]);
    let first_row = |chunk| 1 + rows.partition_point(|row| chunk_of(row) < chunk) as u32;
    words.extend((chunks.start..=chunks.end).map(first_row));
    words.push(0);
    let row_word = |row: &Row| (row.offset % (1 << CHUNK_BITS)) << 16 | u32::from(row.rule);
    words.extend(rows.iter().map(row_word));
    words.extend(table.rules().iter().flat_map(rule_words));
    words
}

fn rule_words(rule: &Rule) -> [u32; RULE_WORDS] {
    let (cfa, saved) = match *rule {
        Rule::Missing => return [0; RULE_WORDS],
        Rule::Unsupported => return [1, 0, 0, 0, 0],
        Rule::Root => return [2, 0, 0, 0, 0],
        Rule::Signal => return [3, 0, 0, 0, 0],
        Rule::Frame {
            cfa,
            return_address,
            frame_pointer,
            spare,
        } => (cfa, [return_address, frame_pointer, spare]),
    };
    let (kind, register, offset, addend) = match cfa {
        Cfa::Offset(register, offset) => (4, register.0, offset, 0),
        Cfa::Saved(register, offset, addend) => (5, register.0, offset, addend),
        Cfa::Plt(threshold) => (6, 0, threshold.into(), 0),
    };
    let [return_address, frame, mut spare] = saved.map(kind_and_value);
    if i16::try_from(spare.1).is_err() {
        spare = kind_and_value(Saved::Lost);
    }
    [
        u32::from_le_bytes([kind, register, return_address.0, frame.0 | spare.0 << 4]),
        offset as u32,
        return_address.1 as u32,
        frame.1 as u32,
        u32::from(addend as u16) | u32::from(spare.1 as u16) << 16,
    ]
}

fn kind_and_value(saved: Saved) -> (u8, i32) {
    match saved {
        Saved::Unchanged => (0, 0),
        Saved::AtCfa(offset) => (1, offset),
        Saved::AtFramePointer(offset) => (2, offset),
        Saved::InRegister(register) => (3, register.0.into()),
        Saved::Lost => (4, 0),
    }
}
