//! Which code a process has where.
//!
//! The kernel tells of new mappings but not of removed ones. A removed one stays until another takes
//! its place, which does no harm: no thread runs there.
//!
//! The sampler hears of a replacement late, and until then walks by the old rules. Where a library
//! has just been replaced, the next one is likely. So that place is *unsettled* for a while: the
//! sampler gets no table for it, and the agent finishes each walk by the code of its own moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use awaitscope_ebpf::{CodeMapping, MappedFile, Rules};

use super::source::{Source, is_generated};
use crate::dotnet;

const NANOSECONDS_TO_SETTLE: u64 = 2_000_000_000;

/// The part of a source that nothing has replaced.
#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub source: Rc<Source>,
    /// A walk by a description before this one took other code to be here.
    pub known_from: u32,
    is_unsettled: bool,
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By start.
    mappings: BTreeMap<u64, Mapping>,
    /// The time of the last replacement, while any mapping is unsettled.
    unsettled_since: Option<u64>,
}

impl AddressSpace {
    /// Adds `source` over whatever is there. The sampler learns of it with description `serial`.
    pub fn map(&mut self, source: Source, serial: u32) {
        let mapped = &source.mapped;
        let Range { start, end } = mapped.addresses;
        let before_end = self.mappings.range(..end).rev().map(|(_, old)| old);
        let overlapped: Vec<_> = before_end
            .take_while(|old| old.addresses.end > start)
            .cloned()
            .collect();
        let serial_of = |old: &Mapping| match old.source.unwinds_like(mapped) {
            true => old.known_from,
            false => serial,
        };
        // No walk got through a gap. A JIT's heap grows over its gaps, and must not take their age.
        let in_gap = if is_generated(mapped) { 0 } else { serial };
        let known_from = overlapped.iter().map(serial_of).max().unwrap_or(in_gap);
        let unsettles = |old: &Mapping| {
            let misleads = old.known_from < serial && serial_of(old) == serial;
            source.is_native() && old.source.is_native() && (old.is_unsettled || misleads)
        };
        let is_unsettled = overlapped.iter().any(unsettles);
        if is_unsettled {
            self.unsettled_since = Some(source.since);
        }
        for old in overlapped {
            self.mappings.remove(&old.addresses.start);
            for addresses in [old.addresses.start..start, end..old.addresses.end] {
                self.insert(Mapping {
                    addresses,
                    is_unsettled: old.is_unsettled || unsettles(&old),
                    ..old.clone()
                });
            }
        }
        self.insert(Mapping {
            addresses: start..end,
            source: Rc::new(source),
            known_from,
            is_unsettled,
        });
    }

    /// Notices are lost, and `code` is there now, by rising address. Keeps what has stayed.
    pub fn keep_only(&mut self, code: &[MappedFile]) {
        self.drop_unsettled();
        self.mappings.retain(|&start, Mapping { source, .. }| {
            let now = code.get(code.partition_point(|it| it.addresses.end <= start));
            let now = now.filter(|now| now.addresses.contains(&start));
            let is_overwritten = source.module().is_some_and(|it| !it.is_current());
            is_generated(&source.mapped)
                || now.is_some_and(|now| source.lies_like(now)) && !is_overwritten
        });
    }

    pub fn drop_unsettled(&mut self) {
        self.mappings.retain(|_, mapping| !mapping.is_unsettled);
    }

    /// Returns whether anything has settled by `time`.
    pub fn settle(&mut self, time: u64) -> bool {
        let is_due = |since: &mut u64| time > *since + NANOSECONDS_TO_SETTLE;
        let settles = self.unsettled_since.take_if(is_due).is_some();
        if settles {
            (self.mappings.values_mut()).for_each(|mapping| mapping.is_unsettled = false);
        }
        settles
    }

    fn insert(&mut self, mapping: Mapping) {
        if !mapping.addresses.is_empty() {
            self.mappings.insert(mapping.addresses.start, mapping);
        }
    }

    /// The space of a child, whose descriptions are numbered anew.
    pub fn forked(&self) -> Self {
        let mut child = self.clone();
        child
            .mappings
            .values_mut()
            .for_each(|mapping| mapping.known_from = 0);
        child
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    /// What is at `address`, if it is known to have been there at `time`.
    pub fn find_at(&self, address: u64, time: u64) -> Option<&Mapping> {
        // Generated code has no rules and no names of its own that could be wrong.
        let was_there = |source: &Source| source.since <= time || is_generated(&source.mapped);
        self.find(address).filter(|it| was_there(&it.source))
    }

    pub fn is_unsettled(&self, address: u64) -> bool {
        self.find(address).is_some_and(|it| it.is_unsettled)
    }

    /// Whether one mapping has all of `mapped` already.
    pub fn has(&self, mapped: &MappedFile) -> bool {
        let holds =
            |it: &Mapping| mapped.addresses.end <= it.addresses.end && it.source.lies_like(mapped);
        self.find(mapped.addresses.start).is_some_and(holds)
    }

    /// Whether one mapping of generated code has all of `addresses`.
    pub fn is_generated(&self, addresses: &Range<u64>) -> bool {
        let holds = |mapping: &Mapping| {
            addresses.end <= mapping.addresses.end && is_generated(&mapping.source.mapped)
        };
        self.find(addresses.start).is_some_and(holds)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.mappings.values().map(|mapping| &*mapping.source)
    }

    /// For the agent's walks.
    pub fn code(&self, runs_dotnet: bool) -> Vec<CodeMapping<'_>> {
        self.list(runs_dotnet, |_| true)
    }

    /// For the sampler's.
    pub fn settled_code(&self, runs_dotnet: bool) -> Vec<CodeMapping<'_>> {
        self.list(runs_dotnet, |mapping| !mapping.is_unsettled)
    }

    /// Neighbours without tables become one: a JIT makes thousands of them.
    fn list(&self, runs_dotnet: bool, has_rules: fn(&Mapping) -> bool) -> Vec<CodeMapping<'_>> {
        // With W^X switched off, .NET keeps its code in anonymous memory.
        let is_code_heap = |source: &Source| dotnet::is_code_heap(&source.mapped);
        let anonymous = match runs_dotnet && !self.sources().any(is_code_heap) {
            true => Rules::Jit,
            false => Rules::None,
        };
        let mut code: Vec<CodeMapping<'_>> = Vec::new();
        for mapping in self.mappings.values() {
            let (addresses, source) = (&mapping.addresses, &mapping.source);
            let rules = match has_rules(mapping) {
                true => source.rules(anonymous),
                false => Rules::NotReady,
            };
            match code.last_mut() {
                Some(last)
                    if last.addresses.end == addresses.start
                        && matches!(
                            (last.rules, rules),
                            (Rules::None, Rules::None) | (Rules::Jit, Rules::Jit)
                        ) =>
                {
                    last.addresses.end = addresses.end;
                }
                _ => code.push(CodeMapping {
                    addresses: addresses.clone(),
                    file_offset: source.file_offset(addresses.start),
                    rules,
                }),
            }
        }
        code
    }
}

#[cfg(test)]
mod tests;
