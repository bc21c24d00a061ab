//! Infers unwind rules from machine code, where a binary has none.
//!
//! From the start of a function, [`flood`] follows every path and tracks the stack pointer and
//! where the caller's registers are. Functions with a symbol or a direct call come first. Each
//! stretch that is then left is tried as a block of the function before it, which finds the cases
//! of a switch without reading its table, and as a function of its own. Such a guess counts only
//! with evidence, such as a return with the stack in balance. In doubt, code gets no rule.

mod aarch64;
mod code;
mod flood;
mod frame;
mod instruction;
mod parts;
mod realigned;
mod state;
mod stubs;
mod sweep;
mod x86_64;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use self::code::{Code, Spot};
use self::flood::{Flood, Start};
use self::frame::{Abi, Frame};
use self::instruction::{Condition, Decoder, Effect, Flow, Instruction};
use self::sweep::Sweep;
use super::gaps::Gap;
use super::{Cfa, Machine, Rule, UnwindTable};
use crate::Binary;
use crate::binary::Elf;

/// Ordinary code takes less than a tenth of this.
const MOST_STEPS_PER_BYTE: usize = 4;
/// How far back a stretch of code looks for frames that it may have.
const MOST_LOOSE_ENDS: usize = 16;
const MOST_GUESSES: usize = 3;

/// Where a path ended that may go on somewhere, and its frame.
#[derive(Clone, Copy)]
enum LooseEnd {
    Switch(Frame),
    Call(Frame),
}

/// A rule, and the frame that it was made from, if any.
type Finding = (Rule, Option<Frame>);

struct Inference<'a> {
    binary: &'a Binary,
    described: &'a UnwindTable,
    machine: Machine,
    abi: &'static Abi,
    decoder: Decoder,
    code: Code<'a>,
    sweep: Sweep,
    /// For each byte, an index into `findings`, or 0.
    owners: Vec<u16>,
    findings: Vec<Finding>,
    numbers: FxHashMap<Finding, u16>,
    loose_ends: BTreeMap<u64, LooseEnd>,
    /// Where new threads go on after `clone`.
    children: BTreeSet<u64>,
    steps_left: usize,
}

/// Rules for file offsets within `gaps`, which are those of `described`.
pub(super) fn rules(
    binary: &Binary,
    elf: &Elf<'_>,
    machine: Machine,
    described: &UnwindTable,
    gaps: Vec<Gap<'_>>,
) -> Vec<(Range<u32>, Rule)> {
    let decoder = Decoder::new(machine);
    let code = Code::new(gaps, &decoder);
    let mut inference = Inference {
        binary,
        described,
        machine,
        abi: Abi::of(machine),
        sweep: Sweep::new(&code, &decoder, function_symbols(elf, &code)),
        owners: vec![0; code.length],
        findings: vec![(Rule::Missing, None)],
        numbers: [((Rule::Missing, None), 0)].into_iter().collect(),
        loose_ends: BTreeMap::new(),
        children: BTreeSet::new(),
        steps_left: MOST_STEPS_PER_BYTE * code.length,
        decoder,
        code,
    };
    inference.mark_entry_point(elf);
    inference.follow_entries();
    let starts: Vec<_> = inference.code.starts().collect();
    for &(_, start) in &starts {
        inference.fill_holes(start);
    }
    inference.mark_children();
    inference.mark_signal_trampolines();

    let mut rules = Vec::new();
    for (mut offset, start) in starts {
        for run in inference.owners[start.indices(usize::MAX)].chunk_by(|a, b| a == b) {
            let end = offset + run.len() as u32;
            rules.push((offset..end, inference.findings[usize::from(run[0])].0));
            offset = end;
        }
    }
    rules.retain(|(_, rule)| *rule != Rule::Missing);
    rules
}

/// A large table is not read for the sake of a few stubs.
fn function_symbols(elf: &Elf<'_>, code: &Code<'_>) -> Vec<u64> {
    let tables = [
        (elf.elf_symbol_table().len(), elf.symbols()),
        (elf.elf_dynamic_symbol_table().len(), elf.dynamic_symbols()),
    ];
    let symbols = (tables.into_iter())
        .filter(|(count, _)| *count <= code.length)
        .flat_map(|(_, symbols)| symbols)
        .filter(|it| it.kind() == SymbolKind::Text && code.spot(it.address()).is_some());
    // The unlikely part of a function has a symbol, but runs in the function's frame.
    let is_part = |name: &str| name.contains(".cold") || name.contains(".__part.");
    let functions = symbols.filter(|it| it.is_definition() && !it.name().is_ok_and(is_part));
    functions.map(|it| it.address()).collect()
}

impl<'a> Inference<'a> {
    fn follow_entries(&mut self) {
        for address in self.sweep.entries.clone() {
            if let Some(spot) = self.code.spot(address)
                && !self.follow_realigned(spot)
            {
                Flood::run(self, spot, self.abi.entry(), Start::Entry);
            }
        }
    }

    /// Tries each stretch of the gap at `start` that no path has reached.
    fn fill_holes(&mut self, start: Spot<'a>) {
        let mut next = Some(start);
        // The instruction before, if it has no rule and may run on; and where padding began.
        let (mut is_inside, mut padding) = (false, None);
        let (mut follows_rule, mut function) = (true, start.address);
        while let Some(spot) = next {
            let owners = &self.owners[spot.indices(usize::MAX)];
            let settled = owners.iter().take_while(|&&owner| owner != 0).count();
            if settled > 0 {
                let owner = owners[0];
                self.owners[padding.take().unwrap_or(spot.index)..spot.index].fill(owner);
                (next, is_inside, follows_rule) = (spot.after(settled), false, true);
                continue;
            }
            let (length, flow) = spot.flow(&self.decoder);
            if flow == Flow::Padding {
                padding.get_or_insert(spot.index);
            } else if flow != Flow::Trap
                && !is_inside
                && self.try_hole(spot, follows_rule, &mut function)
                && self.owners[spot.index] != 0
            {
                continue;
            } else {
                (is_inside, padding) = (flow.goes_on(), None);
                follows_rule &= flow == Flow::Trap;
            }
            next = spot.after(length);
        }
    }

    /// `function` is the start of the last function that was found this way.
    fn try_hole(&mut self, spot: Spot<'a>, follows_rule: bool, function: &mut u64) -> bool {
        if self.follow_realigned(spot) {
            *function = spot.address;
            return true;
        }
        let entries = &self.sweep.entries;
        let before = &entries[..entries.partition_point(|&it| it <= spot.address)];
        let ends = (self.loose_ends).range(before.last().copied().unwrap_or(0)..spot.address);
        let (mut guesses, mut is_alone) = (Vec::new(), follows_rule);
        for (&address, &end) in ends.rev().take(MOST_LOOSE_ENDS) {
            let (LooseEnd::Switch(frame) | LooseEnd::Call(frame)) = end;
            is_alone &= address < *function || matches!(end, LooseEnd::Call(_));
            let is_new = !frame.is_unwound(None, self.abi) && !guesses.contains(&frame);
            if is_new && guesses.len() < MOST_GUESSES {
                guesses.push(frame);
            }
        }
        if (guesses.into_iter()).any(|frame| Flood::run(self, spot, frame, Start::PossibleBlock)) {
            return true;
        }
        let is_function = Flood::run(
            self,
            spot,
            self.abi.entry(),
            Start::PossibleEntry { is_alone },
        );
        if is_function {
            *function = spot.address;
        }
        is_function
    }

    /// `None` once the work is out of all proportion to the code.
    fn decode(&mut self, spot: Spot<'_>) -> Option<Instruction> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        Some(self.decoder.instruction(spot.bytes, spot.at, spot.address))
    }

    /// The length of the loop of `-fstack-clash-protection`, if `first` at `spot` starts one.
    fn probing_loop(&self, spot: Spot<'_>, first: &Instruction) -> Option<u8> {
        const SMALLEST_PAGE: i32 = 4096;
        let Some(Effect::Copy { to, add, .. }) = first.effects[0] else {
            return None;
        };
        if to != self.abi.sp || add > -SMALLEST_PAGE {
            return None;
        }
        // A store and a comparison come between.
        let (last, length, flow) = spot.onward(&self.decoder).nth(3)?;
        let loops = flow == Flow::Branch(spot.address, Condition::NotZero);
        loops.then(|| (last.at - spot.at) as u8 + length)
    }

    fn is_described_entry(&self, address: u64) -> bool {
        let cfa = |rule| match rule {
            Rule::Frame { cfa, .. } => Some(cfa),
            _ => None,
        };
        let offset = self.binary.offset_of(address).map(|it| it.0 as u32);
        let found = offset.and_then(|offset| cfa(self.described.rule_at(offset)));
        matches!(found, Some(Cfa::Plt(_))) || found == self.abi.entry().rule(self.abi).and_then(cfa)
    }

    fn settled(&self, spot: Spot<'_>) -> Option<Finding> {
        let owner = usize::from(self.owners[spot.index]);
        (owner != 0).then(|| self.findings[owner])
    }

    fn settle(&mut self, address: u64, length: u8, frame: Frame) {
        if let Some((spot, rule)) = self.code.spot(address).zip(frame.rule(self.abi)) {
            let number = self.number((rule, Some(frame)));
            let owners = self.owners[spot.indices(length)].iter_mut();
            owners.filter(|it| **it == 0).for_each(|it| *it = number);
        }
    }

    fn overrule(&mut self, indices: Range<usize>, rule: Rule) {
        let number = self.number((rule, None));
        self.owners[indices].fill(number);
    }

    /// 0 if there are too many.
    fn number(&mut self, finding: Finding) -> u16 {
        let findings = &mut self.findings;
        *self.numbers.entry(finding).or_insert_with(|| {
            u16::try_from(findings.len())
                .inspect(|_| findings.push(finding))
                .unwrap_or(0)
        })
    }
}
