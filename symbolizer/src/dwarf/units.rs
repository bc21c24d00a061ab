//! The units of one file: where they are, which has an address, and those that are open.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{Abbreviation, Abbreviations, DebugInfoOffset, FileEntry, Range, UnitHeader, UnitType};
use rustc_hash::FxHashMap;

use super::lines::Lines;
use super::ranges::{Allowance, Extent, Ranges, RangesBuilder};
use super::sections::{Reader, Storage};
use crate::{Problem, resident};

pub(super) type Unit<'a> = gimli::Unit<Reader<'a>>;

/// The most padding between two functions.
const ALIGNMENT: u64 = 16;

/// For the indexes of a binary, and again for its cache. Entries that all name the same list, line
/// program or text could otherwise fill any memory.
const MOST_TABLE_BYTES: usize = 256 << 20;

/// A unit is known by its offset in `.debug_info`.
pub(super) struct Units<'a> {
    pub sections: Arc<gimli::Dwarf<Reader<'a>>>,
    path: PathBuf,
    storage: &'a Storage,
    starts: OnceCell<Box<[usize]>>,
    /// What `.debug_aranges` says, and the units that it has.
    listed: OnceCell<(Ranges<usize>, Box<[usize]>)>,
    /// The ranges of the other units, which takes opening each.
    unlisted: OnceCell<Ranges<usize>>,
    open: RefCell<FxHashMap<usize, Rc<Unit<'a>>>>,
    /// By their offset: after LTO or dwz, units share them.
    abbreviations: RefCell<FxHashMap<usize, Arc<Abbreviations>>>,
    open_bytes: Cell<usize>,
}

impl<'a> Units<'a> {
    pub fn new(sections: Arc<gimli::Dwarf<Reader<'a>>>, path: &Path, storage: &'a Storage) -> Self {
        Self {
            sections,
            path: path.into(),
            storage,
            starts: OnceCell::new(),
            listed: OnceCell::new(),
            unlisted: OnceCell::new(),
            open: RefCell::default(),
            abbreviations: RefCell::default(),
            open_bytes: Cell::new(0),
        }
    }

    /// Tells the user if `result` is an error.
    pub fn checked<T>(&self, result: gimli::Result<T>) -> Option<T> {
        let report = |_: &_| self.storage.report(Problem::Damaged(self.path.clone()));
        result.inspect_err(report).ok()
    }

    /// Whether `bytes` of tables are plausible. If not, it tells the user.
    pub fn may_hold(&self, bytes: usize) -> bool {
        let fits = (bytes <= MOST_TABLE_BYTES).then_some(());
        self.checked(fits.ok_or(gimli::Error::TooManyIterations))
            .is_some()
    }

    /// The units that may have code at `address`.
    pub fn at(&self, address: u64) -> impl Iterator<Item = usize> {
        let unlisted = std::iter::once_with(|| self.unlisted.get_or_init(|| self.read_roots()));
        (self.listed().0.find(address))
            .chain(unlisted.flat_map(move |ranges| ranges.find(address)))
            .map(|(_, &start)| start)
    }

    pub fn open(&self, start: usize) -> gimli::Result<Rc<Unit<'a>>> {
        if let Some(unit) = self.open.borrow().get(&start) {
            return Ok(Rc::clone(unit));
        }
        resident::note(4 * resident::ONE_READ);
        let header = self.sections.unit_header(DebugInfoOffset(start))?;
        let abbreviations = self.abbreviations_of(&header)?;
        let unit = Rc::new(Unit::new_with_abbreviations(
            &self.sections,
            header,
            abbreviations,
        )?);
        self.open_bytes.update(|bytes| bytes + bytes_of_unit(&unit));
        self.open.borrow_mut().insert(start, Rc::clone(&unit));
        Ok(unit)
    }

    /// The unit that has the entry at `offset`.
    pub fn holding(&self, offset: DebugInfoOffset) -> Option<Rc<Unit<'a>>> {
        let starts = self.starts();
        let before = starts.partition_point(|&start| start < offset.0);
        self.open(*starts[..before].last()?).ok()
    }

    /// Each in turn. None stays open.
    pub fn all(&self) -> impl Iterator<Item = Unit<'a>> {
        self.starts().iter().filter_map(|&start| self.read(start))
    }

    pub fn open_bytes(&self) -> usize {
        self.open_bytes.get()
    }

    pub fn close_all(&self) {
        self.open.take();
        self.abbreviations.take();
        self.open_bytes.set(0);
    }

    fn read(&self, start: usize) -> Option<Unit<'a>> {
        resident::note(resident::ONE_READ);
        let header = self.sections.unit_header(DebugInfoOffset(start)).ok()?;
        self.sections.unit(header).ok()
    }

    fn abbreviations_of(
        &self,
        header: &UnitHeader<Reader<'a>>,
    ) -> gimli::Result<Arc<Abbreviations>> {
        let (mut known, offset) = (
            self.abbreviations.borrow_mut(),
            header.debug_abbrev_offset().0,
        );
        if let Some(table) = known.get(&offset) {
            return Ok(Arc::clone(table));
        }
        let table = self.sections.abbreviations(header)?;
        self.open_bytes
            .update(|bytes| bytes + bytes_of_table(&table));
        known.insert(offset, Arc::clone(&table));
        Ok(table)
    }

    fn starts(&self) -> &[usize] {
        self.starts.get_or_init(|| {
            let (mut headers, mut starts) = (self.sections.units(), Vec::new());
            while let Some(Some(header)) = self.checked(headers.next()) {
                resident::note(header.unit_length().min(resident::ONE_READ));
                if !matches!(
                    header.type_(),
                    UnitType::Type { .. } | UnitType::SplitType { .. }
                ) {
                    starts.extend(header.debug_info_offset().map(|offset| offset.0));
                }
            }
            starts.into()
        })
    }

    fn listed(&self) -> &(Ranges<usize>, Box<[usize]>) {
        self.listed.get_or_init(|| {
            let (mut ranges, mut units) = (RangesBuilder::new(), Vec::new());
            let mut sets = self.sections.debug_aranges.headers();
            while let Some(Some(set)) = self.checked(sets.next()) {
                resident::note(set.length());
                let (start, mut entries) = (set.debug_info_offset().0, set.entries());
                // An entry for a discarded variable can overflow. Worse errors end the list.
                let entries = std::iter::from_fn(|| entries.next().transpose()).flatten();
                let mut run: Option<Range> = None;
                for next in entries.map(|it| it.range()).filter(|it| it.begin > 0) {
                    match &mut run {
                        Some(run) if next.begin.wrapping_sub(run.end) < ALIGNMENT => {
                            run.end = next.end;
                        }
                        _ => run
                            .replace(next)
                            .into_iter()
                            .for_each(|it| ranges.add(it, start)),
                    }
                }
                if let Some(run) = run {
                    ranges.add(run, start);
                    units.push(start);
                }
            }
            units.sort_unstable();
            (ranges.build(), units.into())
        })
    }

    fn read_roots(&self) -> Ranges<usize> {
        let (mut ranges, allowance) = (
            RangesBuilder::new(),
            &mut Allowance::for_pass(&self.sections),
        );
        let is_unlisted = |start: &&usize| self.listed().1.binary_search(start).is_err();
        for &start in self.starts().iter().filter(is_unlisted) {
            if let Some(unit) = self.read(start) {
                self.checked(
                    self.for_each_range(&unit, allowance, |range| ranges.add(range, start)),
                );
            }
        }
        ranges.build()
    }

    fn for_each_range(
        &self,
        unit: &Unit<'a>,
        allowance: &mut Allowance,
        mut visit: impl FnMut(Range),
    ) -> gimli::Result<()> {
        let root = unit.entry(unit.header.root_offset())?;
        // It has only entries that others refer to, and their line program.
        if root.tag() == gimli::DW_TAG_partial_unit {
            return Ok(());
        }
        let (mut extent, mut has_any) = (Extent::default(), false);
        root.attrs().iter().for_each(|it| extent.take(it));
        extent.for_each(unit.unit_ref(&self.sections), allowance, |range| {
            has_any = true;
            visit(range);
        })?;
        if let Some(program) = unit.line_program.as_ref().filter(|_| !has_any) {
            allowance.spend(program.header().raw_program_buf().len())?;
            Lines::for_each_range(program.header(), visit);
        }
        Ok(())
    }
}

/// About what an open unit holds, without its abbreviations.
fn bytes_of_unit(unit: &Unit<'_>) -> usize {
    let files = (unit.line_program.as_ref()).map_or(0, |it| it.header().file_names().len());
    size_of::<Unit<'_>>() + files.next_power_of_two() * size_of::<FileEntry<Reader<'_>>>()
}

pub(super) fn bytes_of_table(table: &Abbreviations) -> usize {
    // Compilers number them from 1. Half have their attributes on the heap.
    let count = (1..).map_while(|code| table.get(code)).count();
    2 * count * size_of::<Abbreviation>()
}
