//! The rules of a binary, by file offset.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Rule;

/// From `offset` in the file up to the next row, rule number `rule` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The file offset of the first instruction.
    pub offset: u32,
    /// An index into [`UnwindTable::rules`].
    pub rule: u16,
}

/// The unwind rules of one binary.
#[derive(Clone, Debug)]
pub struct UnwindTable {
    rows: Vec<Row>,
    rules: Vec<Rule>,
}

const MISSING: u16 = 0;
const UNSUPPORTED: u16 = 1;

impl UnwindTable {
    /// From rules for ranges of file offsets, which rise and do not overlap.
    pub fn from_ranges(ranges: impl IntoIterator<Item = (Range<u32>, Rule)>) -> Self {
        let mut builder = Builder::new();
        let mut covered = None;
        for (range, rule) in ranges {
            if let Some(end) = covered.replace(range.end).filter(|&end| end < range.start) {
                builder.push(end, Rule::Missing);
            }
            builder.push(range.start, rule);
        }
        if let Some(end) = covered {
            builder.push(end, Rule::Missing);
        }
        builder.finish();
        builder.table
    }

    /// The rows, by rising offset. Neighbours have different rules.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The distinct rules. Number 0 is [`Rule::Missing`].
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule for the instruction at `offset`.
    pub fn rule_at(&self, offset: u32) -> Rule {
        let after = self.rows.partition_point(|row| row.offset <= offset);
        self.rules[usize::from(self.rows[..after].last().map_or(MISSING, |row| row.rule))]
    }
}

pub(super) struct Builder {
    pub table: UnwindTable,
    numbers: FxHashMap<Rule, u16>,
}

impl Builder {
    pub fn new() -> Self {
        Self {
            table: UnwindTable {
                rows: Vec::new(),
                rules: vec![Rule::Missing, Rule::Unsupported],
            },
            numbers: [(Rule::Missing, MISSING), (Rule::Unsupported, UNSUPPORTED)]
                .into_iter()
                .collect(),
        }
    }

    fn number(&mut self, rule: Rule) -> u16 {
        let rules = &mut self.table.rules;
        *self.numbers.entry(rule).or_insert_with(|| {
            u16::try_from(rules.len())
                .inspect(|_| rules.push(rule))
                .unwrap_or(UNSUPPORTED)
        })
    }

    pub fn push(&mut self, offset: u32, rule: Rule) {
        let rule = self.number(rule);
        self.table.rows.push(Row { offset, rule });
    }

    pub fn finish(&mut self) {
        let rows = &mut self.table.rows;
        // Where one function ends and the next starts, the start wins.
        rows.sort_by_key(|row| (row.offset, row.rule == MISSING));
        rows.dedup_by_key(|row| row.offset);
        rows.dedup_by_key(|row| row.rule);
    }

    /// Gives `rule` to the start of `range`, as far as that has none.
    pub fn fill_gap(&mut self, range: Range<u32>, rule: Rule) {
        if range.is_empty() || self.table.rule_at(range.start) != Rule::Missing {
            return;
        }
        let rule = self.number(rule);
        let rows = &mut self.table.rows;
        let first = rows.partition_point(|row| row.offset < range.start);
        let after = rows.partition_point(|row| row.offset <= range.start);
        let gap_goes_on = rows.get(after).is_none_or(|next| next.offset > range.end);
        let filled =
            [(range.start, rule), (range.end, MISSING)].map(|(offset, rule)| Row { offset, rule });
        rows.splice(
            first..after,
            filled.into_iter().take(1 + usize::from(gap_goes_on)),
        );
        rows.dedup_by_key(|row| row.rule);
    }
}
