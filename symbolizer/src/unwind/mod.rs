//! Compiles a binary's `.eh_frame` into rules that need no interpreter.
//!
//! The canonical frame address, `cfa`, is the stack pointer of the caller.

mod coverage;
mod gaps;
mod x86_64;

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection,
};
use object::{Architecture, Object, ObjectSection};
use rustc_hash::FxHashMap;

pub use self::coverage::Coverage;
use crate::Binary;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

/// How to find the canonical frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// `cfa = register + offset`
    Offset(Register, i32),
    /// `cfa = *(register + offset) + addend`, in a frame that realigned its stack
    Saved(Register, i32, i16),
    /// `cfa = sp + 8`, and 8 more if `pc % 16 >= threshold`, in a PLT entry
    Plt(u8),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// `*(cfa + offset)`
    AtCfa(i16),
    /// `*(rbp + offset)`
    AtFramePointer(i16),
    /// In another register.
    InRegister(Register),
    /// Somewhere that these rules cannot say.
    Lost,
}

/// How to step from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The binary says nothing of this code.
    Missing,
    /// What it says needs an interpreter.
    Unsupported,
    /// A thread starts here.
    Root,
    /// The kernel put the interrupted code's registers on the stack.
    Signal,
    /// An ordinary frame.
    Frame {
        /// Where the frame ends.
        cfa: Cfa,
        /// Where the caller goes on.
        return_address: Saved,
        /// The caller's rbp.
        frame_pointer: Saved,
        /// The caller's rbx, which the dynamic linker's lazy binding uses as a frame pointer.
        base_pointer: Saved,
    },
}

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
    /// Never fails: what cannot be read becomes [`Rule::Missing`].
    pub fn compile(binary: &Binary) -> Self {
        let mut builder = Builder::new();
        if let Some(elf) = binary
            .elf()
            .filter(|elf| elf.architecture() == Architecture::X86_64)
        {
            if let Some(section) = elf.section_by_name(".eh_frame") {
                builder.add_section(
                    binary,
                    section.data().unwrap_or_default(),
                    section.address(),
                );
            }
            builder.finish();
            for (range, rule) in gaps::known_code(binary, &elf) {
                builder.fill_gap(range, rule);
            }
        }
        builder.table
    }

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

struct Builder {
    table: UnwindTable,
    numbers: FxHashMap<Rule, u16>,
}

impl Builder {
    fn new() -> Self {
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

    fn add_section(&mut self, binary: &Binary, bytes: &[u8], address: u64) {
        let section = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut context = UnwindContext::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                self.add_function(binary, &function, &section, &bases, &mut context);
            }
        }
    }

    fn add_function(
        &mut self,
        binary: &Binary,
        function: &FrameDescriptionEntry<Reader<'_>>,
        section: &EhFrame<Reader<'_>>,
        bases: &BaseAddresses,
        context: &mut UnwindContext<usize>,
    ) -> Option<()> {
        let start = u32::try_from(binary.offset_of(function.initial_address())?.0).ok()?;
        let end = start.checked_add(function.len().try_into().ok()?)?;
        let offset_of = |address: u64| {
            let within = address.saturating_sub(function.initial_address());
            start + within.min(function.len()) as u32
        };
        let mut covered = start;
        let mut rows = function.rows(section, bases, context).ok()?;
        while let Ok(Some(row)) = rows.next_row() {
            if offset_of(row.end_address()) > covered {
                let rule = if function.is_signal_trampoline() {
                    Rule::Signal
                } else {
                    x86_64::rule(row, section)
                };
                self.push(covered, rule);
                covered = offset_of(row.end_address());
            }
        }
        if covered < end {
            self.push(covered, Rule::Unsupported);
        }
        self.push(end, Rule::Missing);
        Some(())
    }

    fn push(&mut self, offset: u32, rule: Rule) {
        let rule = self.number(rule);
        self.table.rows.push(Row { offset, rule });
    }

    fn finish(&mut self) {
        let rows = &mut self.table.rows;
        // Where one function ends and the next starts, the start wins.
        rows.sort_by_key(|row| (row.offset, row.rule == MISSING));
        rows.dedup_by_key(|row| row.offset);
        rows.dedup_by_key(|row| row.rule);
    }

    /// Gives `rule` to the start of `range`, as far as that has none.
    fn fill_gap(&mut self, range: Range<u32>, rule: Rule) {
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
