//! The code that a table has no rule for.

use std::ops::Range;

use object::elf::SHF_EXECINSTR;
use object::read::elf::SectionHeader;
use object::{Object, ObjectSection, ObjectSegment};

use super::UnwindTable;
use crate::Binary;
use crate::binary::Elf;

/// Compilers align functions to this.
const FUNCTION_ALIGNMENT: u64 = 16;
/// With more gaps than this, reading them all would page in a large file.
const MOST_GAPS_READ: usize = 8192;

#[derive(Clone, Copy)]
pub(super) struct Gap<'a> {
    pub address: u64,
    pub offset: u32,
    pub bytes: &'a [u8],
}

impl Gap<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }

    fn has_size_of_padding(&self) -> bool {
        (self.bytes.len() as u64) < FUNCTION_ALIGNMENT
            && self.addresses().end.is_multiple_of(FUNCTION_ALIGNMENT)
    }
}

/// By rising address and offset. They do not overlap.
pub(super) fn find<'a>(binary: &'a Binary, elf: &Elf<'_>, table: &UnwindTable) -> Vec<Gap<'a>> {
    let mut gaps = Vec::new();
    for (address, offsets) in code(binary, elf) {
        gaps.extend(table.missing(offsets.clone()).filter_map(|missing| {
            Some(Gap {
                address: address + u64::from(missing.start - offsets.start),
                offset: missing.start,
                bytes: (binary.bytes()).get(missing.start as usize..missing.end as usize)?,
            })
        }));
    }
    if gaps.len() > MOST_GAPS_READ {
        gaps.retain(|gap| !gap.has_size_of_padding());
    }
    gaps
}

/// The address and file offsets of each stretch of code. A segment may hold constants too, so it is
/// the second choice.
fn code(binary: &Binary, elf: &Elf<'_>) -> Vec<(u64, Range<u32>)> {
    let sections = elf.sections().filter(|section| {
        let flags = section.elf_section_header().sh_flags(elf.endian());
        flags.contains(SHF_EXECINSTR)
    });
    let mut found: Vec<_> = sections.map(|it| (it.address(), it.size())).collect();
    if found.is_empty() {
        let segments = elf.segments().filter(|it| it.permissions().executable());
        found.extend(segments.map(|it| (it.address(), it.file_range().1)));
    }
    found.sort_unstable();
    let mut reached = (0, 0);
    let place = |(address, size): (u64, u64)| {
        let start = u32::try_from(binary.offset_of(address)?.0).ok()?;
        let end = start.checked_add(size.try_into().ok()?)?;
        let is_sound = address >= reached.0 && start >= reached.1 && address < 1 << 63;
        (is_sound && end as usize <= binary.bytes().len()).then(|| {
            reached = (address + size, end);
            (address, start..end)
        })
    };
    found.into_iter().filter_map(place).collect()
}
