//! Functions, and the calls that were inlined into them. Each is read when an address is in it.

use std::sync::Arc;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::ranges::{Allowance, Extent, Ranges, RangesBuilder};
use super::sections::Reader;
use crate::resident::Scan;

/// A function, and then all its inlined calls in the order of their entries.
pub(super) type Outline = Box<[Part]>;

pub(super) struct Part {
    /// Of its entry in the unit.
    offset: usize,
    /// The first part that is not inside it.
    end: usize,
    /// Set once an address was in it.
    pub scope: Option<Box<Scope>>,
}

/// A function or an inlined call.
pub(super) struct Scope {
    pub name: Option<Arc<str>>,
    pub call_file: Option<Arc<str>>,
    pub call_line: Option<u32>,
    /// The parts right inside it.
    pub calls: Ranges<usize>,
}

/// The same, before its name and file are looked up.
pub(super) struct RawScope<'a> {
    pub naming: Naming<'a>,
    pub call_file: Option<u64>,
    pub call_line: Option<u32>,
    pub calls: Ranges<usize>,
}

/// The attributes that lead to an entry's name.
#[derive(Default)]
pub(super) struct Naming<'a> {
    pub linkage_name: Option<AttributeValue<Reader<'a>>>,
    pub name: Option<AttributeValue<Reader<'a>>>,
    /// The entry that this one is an instance or the definition of.
    pub origin: Option<AttributeValue<Reader<'a>>>,
}

impl<'a> Naming<'a> {
    pub fn read(unit: UnitRef<'_, Reader<'a>>, offset: UnitOffset) -> gimli::Result<Self> {
        let (mut entries, mut naming) = (unit.entries_raw(Some(offset))?, Self::default());
        for &specification in first(&mut entries)?.attributes() {
            naming.take(&entries.read_attribute(specification)?);
        }
        Ok(naming)
    }

    fn take(&mut self, attribute: &gimli::Attribute<Reader<'a>>) {
        let slot = match attribute.name() {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => &mut self.linkage_name,
            gimli::DW_AT_name => &mut self.name,
            gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => &mut self.origin,
            _ => return,
        };
        *slot = Some(attribute.raw_value());
    }
}

impl<'a> RawScope<'a> {
    pub fn read(unit: UnitRef<'_, Reader<'a>>, outline: &[Part], at: usize) -> gimli::Result<Self> {
        let mut entries = unit.entries_raw(Some(UnitOffset(outline[at].offset)))?;
        let (mut naming, mut call_file, mut call_line) = (Naming::default(), None, None);
        for &specification in first(&mut entries)?.attributes() {
            let attribute = entries.read_attribute(specification)?;
            match attribute.name() {
                gimli::DW_AT_call_file => call_file = attribute.udata_value(),
                gimli::DW_AT_call_line => call_line = attribute.udata_value(),
                _ => naming.take(&attribute),
            }
        }
        Ok(Self {
            naming,
            // Before DWARF 5, files count from 1.
            call_file: call_file.filter(|&file| file > 0 || unit.header.version() >= 5),
            call_line: call_line.map(|line| line as u32).filter(|&line| line > 0),
            calls: calls(unit, outline, at)?,
        })
    }
}

/// All of `unit`, at any depth, by the offsets of their entries.
pub(super) fn functions(unit: UnitRef<'_, Reader<'_>>) -> gimli::Result<Ranges<usize>> {
    let (mut found, mut scan) = (RangesBuilder::new(), Scan::default());
    let (mut entries, allowance) = (
        unit.entries_raw(None)?,
        &mut Allowance::for_pass(unit.dwarf),
    );
    while !entries.is_empty() {
        let offset = entries.next_offset().0;
        scan.reach(offset);
        match entries.read_abbreviation()? {
            Some(entry) if is_function(entry) => {
                extent(&mut entries, entry)?
                    .for_each(unit, allowance, |range| found.add(range, offset))?;
            }
            Some(entry) => entries.skip_attributes(entry.attributes())?,
            None => {}
        }
    }
    Ok(found.build())
}

/// Of the function at `offset`.
pub(super) fn outline(unit: UnitRef<'_, Reader<'_>>, offset: usize) -> gimli::Result<Outline> {
    let mut entries = unit.entries_raw(Some(UnitOffset(offset)))?;
    // The parts that have not ended, each with its depth.
    let (mut parts, mut open) = (Vec::<Part>::new(), Vec::<(isize, usize)>::new());
    // The depth of a nested function that is being passed over.
    let mut passing = isize::MAX;
    loop {
        let (depth, offset) = (entries.next_depth(), entries.next_offset().0);
        while let Some((_, ended)) = open.pop_if(|(own, _)| *own >= depth) {
            parts[ended].end = parts.len();
        }
        if open.is_empty() && !parts.is_empty() {
            return Ok(parts.into());
        }
        let Some(entry) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(entry.attributes())?;
        if depth <= passing {
            passing = isize::MAX;
            if parts.is_empty() || entry.tag() == gimli::DW_TAG_inlined_subroutine {
                open.push((depth, parts.len()));
                let (end, scope) = (0, None);
                parts.push(Part { offset, end, scope });
            } else if entry.tag() == gimli::DW_TAG_subprogram {
                passing = depth;
            }
        }
    }
}

/// Those right inside the part `at`.
fn calls(
    unit: UnitRef<'_, Reader<'_>>,
    outline: &[Part],
    at: usize,
) -> gimli::Result<Ranges<usize>> {
    let (mut found, mut next) = (RangesBuilder::new(), at + 1);
    let allowance = &mut Allowance::for_pass(unit.dwarf);
    while next < outline[at].end {
        let mut entries = unit.entries_raw(Some(UnitOffset(outline[next].offset)))?;
        let entry = first(&mut entries)?;
        extent(&mut entries, entry)?.for_each(unit, allowance, |range| found.add(range, next))?;
        next = outline[next].end;
    }
    Ok(found.build())
}

/// One that has code.
fn is_function(entry: &Abbreviation) -> bool {
    let is_place = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
    entry.tag() == gimli::DW_TAG_subprogram
        && entry.attributes().iter().any(|it| is_place(it.name()))
}

fn extent<'a>(
    entries: &mut EntriesRaw<'_, Reader<'a>>,
    entry: &Abbreviation,
) -> gimli::Result<Extent<'a>> {
    let mut extent = Extent::default();
    for &specification in entry.attributes() {
        extent.take(&entries.read_attribute(specification)?);
    }
    Ok(extent)
}

fn first<'u>(entries: &mut EntriesRaw<'u, Reader<'_>>) -> gimli::Result<&'u Abbreviation> {
    let missing = gimli::Error::NoEntryAtGivenOffset(entries.next_offset().0 as u64);
    entries.read_abbreviation()?.ok_or(missing)
}
