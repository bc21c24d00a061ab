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

    /// The stretches of `offsets`, each with its rule.
    pub(super) fn within(&self, offsets: Range<u32>) -> impl Iterator<Item = (Range<u32>, Rule)> {
        let first = self.rows.partition_point(|row| row.offset <= offsets.start);
        let stretches = (first..=self.rows.len()).map(move |next| {
            let row = self.rows[..next].last();
            let start = row.map_or(0, |row| row.offset).max(offsets.start);
            let end = self.rows.get(next).map_or(u32::MAX, |row| row.offset);
            let rule = self.rules[usize::from(row.map_or(MISSING, |row| row.rule))];
            (start..end.min(offsets.end), rule)
        });
        stretches.take_while(|(stretch, _)| !stretch.is_empty())
    }

    /// The stretches of `offsets` that have no rule.
    pub(super) fn missing(&self, offsets: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let stretches = self.within(offsets);
        stretches.filter_map(|(stretch, rule)| matches!(rule, Rule::Missing).then_some(stretch))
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

    /// Goes on from the parts of a finished table. Each row has the number of one of the `rules`.
    pub fn resume(rows: Vec<Row>, rules: Vec<Rule>) -> Option<Self> {
        let numbers = rules.iter().copied().zip(0..=u16::MAX).collect();
        let is_sound = rules.starts_with(&Self::new().table.rules);
        let table = UnwindTable { rows, rules };
        is_sound.then_some(Self { table, numbers })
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

    pub fn replace_last(&mut self, rule: Rule) {
        if let Some(last) = self.table.rows.pop() {
            self.push(last.offset, rule);
        }
    }

    pub fn finish(&mut self) {
        let rows = &mut self.table.rows;
        // Where one function ends and the next starts, the start wins.
        rows.sort_by_key(|row| (row.offset, row.rule == MISSING));
        rows.dedup_by_key(|row| row.offset);
        rows.dedup_by_key(|row| row.rule);
    }

    /// Adds rules for ranges that have none, and finishes again.
    pub fn fill_gaps(&mut self, ranges: Vec<(Range<u32>, Rule)>) {
        for (range, rule) in ranges {
            self.push(range.start, rule);
            self.push(range.end, Rule::Missing);
        }
        self.finish();
    }
}
