//! Which code a process has where.
//!
//! The kernel tells of new mappings but not of removed ones. A removed one stays until another takes
//! its place, which does no harm: no thread runs there.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use awaitscope_ebpf::{CodeMapping, MappedFile, Rules};

use super::modules::{Module, is_generated};
use crate::dotnet;

/// What the process mapped. Its module is opened when it is first needed.
pub struct Source {
    pub mapped: MappedFile,
    pub module: OnceCell<Rc<Module>>,
}

impl Source {
    pub fn file_offset(&self, address: u64) -> u64 {
        (address - self.mapped.addresses.start).wrapping_add(self.mapped.offset)
    }

    /// Whether it is code of a file that is not .NET's. Only its module tells that of a bundle.
    pub fn is_native(&self) -> bool {
        let is_managed = self.module.get().is_some_and(|module| module.is_managed());
        !is_generated(&self.mapped) && !dotnet::is_assembly(&self.mapped) && !is_managed
    }

    fn rules(&self, anonymous: Rules<'static>) -> Rules<'_> {
        match self.module.get() {
            Some(module) => module.rules(),
            None if dotnet::is_code_heap(&self.mapped) => Rules::Jit,
            None if is_generated(&self.mapped) => anonymous,
            None => Rules::NotReady,
        }
    }

    fn unwinds_like(&self, other: &MappedFile) -> bool {
        let origin = |mapped: &MappedFile| mapped.addresses.start.wrapping_sub(mapped.offset);
        is_generated(&self.mapped) && is_generated(other)
            || self.mapped.file == other.file && origin(&self.mapped) == origin(other)
    }
}

/// The part of a source that nothing has replaced.
#[derive(Clone)]
pub struct Mapping {
    addresses: Range<u64>,
    pub source: Rc<Source>,
    /// A walk by a description before this one took other code to be here.
    pub known_from: u32,
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By start.
    mappings: BTreeMap<u64, Mapping>,
}

impl AddressSpace {
    /// Adds `mapped` over whatever is there. The sampler learns of it with description `serial`.
    pub fn map(&mut self, mapped: MappedFile, serial: u32) {
        let Range { start, end } = mapped.addresses;
        let before_end = self.mappings.range(..end).rev().map(|(_, old)| old);
        let overlapped: Vec<_> = before_end
            .take_while(|old| old.addresses.end > start)
            .cloned()
            .collect();
        let serial_of = |old: &Mapping| match old.source.unwinds_like(&mapped) {
            true => old.known_from,
            false => serial,
        };
        // No walk got through a gap. A JIT's heap grows over its gaps, and must not take their age.
        let in_gap = if is_generated(&mapped) { 0 } else { serial };
        let known_from = overlapped.iter().map(serial_of).max().unwrap_or(in_gap);
        for old in overlapped {
            self.mappings.remove(&old.addresses.start);
            for addresses in [old.addresses.start..start, end..old.addresses.end] {
                self.insert(Mapping {
                    addresses,
                    ..old.clone()
                });
            }
        }
        let module = OnceCell::new();
        self.insert(Mapping {
            addresses: start..end,
            source: Rc::new(Source { mapped, module }),
            known_from,
        });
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

    /// For the sampler. Neighbours without tables become one: a JIT makes thousands of them.
    pub fn code(&self, runs_dotnet: bool) -> Vec<CodeMapping<'_>> {
        // With W^X switched off, .NET keeps its code in anonymous memory.
        let is_code_heap = |source: &Source| dotnet::is_code_heap(&source.mapped);
        let anonymous = match runs_dotnet && !self.sources().any(is_code_heap) {
            true => Rules::Jit,
            false => Rules::None,
        };
        let mut code: Vec<CodeMapping<'_>> = Vec::new();
        for Mapping {
            addresses, source, ..
        } in self.mappings.values()
        {
            let rules = source.rules(anonymous);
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
mod tests {
    use awaitscope_ebpf::FileId;

    use super::*;

    fn file(inode: u64, addresses: Range<u64>, offset: u64) -> MappedFile {
        let file = FileId {
            device: (0, 0),
            inode,
        };
        MappedFile {
            addresses,
            offset,
            file,
            path: "".into(),
        }
    }

    fn at(space: &AddressSpace, address: u64) -> Option<(u64, u64, u32)> {
        let Mapping {
            source, known_from, ..
        } = space.find(address)?;
        Some((
            source.mapped.file.inode,
            source.file_offset(address),
            *known_from,
        ))
    }

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        space.map(file(7, 100..400, 1000), 1);
        space.map(file(8, 200..300, 0), 2);
        assert_eq!(
            [99, 199, 200, 300, 400].map(|address| at(&space, address)),
            [
                None,
                Some((7, 1099, 1)),
                Some((8, 0, 2)),
                Some((7, 1200, 1)),
                None
            ]
        );
    }

    #[test]
    fn the_same_code_mapped_again_makes_no_walk_stale() {
        let mut space = AddressSpace::default();
        space.map(file(7, 100..400, 1000), 1);
        space.map(file(7, 200..300, 1100), 2);
        assert_eq!(at(&space, 250), Some((7, 1150, 1)));
    }

    #[test]
    fn generated_code_that_grows_makes_no_walk_stale() {
        let mut space = AddressSpace::default();
        space.map(file(0, 100..200, 0), 1);
        space.map(file(0, 200..300, 0), 2);
        space.map(file(0, 100..400, 0), 2);
        assert!(space.find(150).unwrap().known_from <= 1);
    }

    #[test]
    fn generated_neighbours_are_published_as_one() {
        let mut space = AddressSpace::default();
        for addresses in [100..200, 200..300, 400..500] {
            space.map(file(0, addresses, 0), 1);
        }
        let published: Vec<_> = space
            .code(false)
            .into_iter()
            .map(|code| code.addresses)
            .collect();
        assert_eq!(published, [100..300, 400..500]);
    }
}
