//! Functions, inlined calls and lines from DWARF, wherever its parts are.
//!
//! The first address in a unit costs one pass over it, which leaves a small index. Later ones read
//! only the entries that hold them, and what those give is cached until the caller drops it.
//! addr2line keeps every row and call of a unit that it has touched, and can let go of none:
//! `cargo xtask bench symbols` has what that costs.

mod lines;
mod ranges;
mod scopes;
mod sections;
mod split;
mod texts;
mod unit_names;
mod units;
mod unpack;

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use gimli::{AttributeValue, UnitRef};
use rustc_hash::FxHashMap;

pub(crate) use self::sections::Storage;
use self::sections::{Reader, Sections};
use self::split::{Skeleton, SplitUnits};
use self::texts::Texts;
pub(crate) use self::texts::text;
use self::unit_names::{Details, Index, Shared};
use self::units::Units;
pub use self::unpack::SectionCache;
use crate::search::{Candidate, Places, supplement};
use crate::{Binary, SourceFrame};

/// Where a linker has merged functions, the first unit has them.
const MOST_UNITS_AT_ONE_ADDRESS: usize = 64;

/// A binary's DWARF.
pub(crate) struct Dwarf<'a> {
    units: Units<'a>,
    supplement: Option<Units<'a>>,
    split: SplitUnits<'a>,
    storage: &'a Storage,
    /// `None` for a unit that cannot be opened.
    indexes: RefCell<FxHashMap<usize, Option<Index<'a>>>>,
    index_bytes: Cell<usize>,
    cache: RefCell<Cache<'a>>,
}

#[derive(Default)]
struct Cache<'a> {
    details: FxHashMap<usize, Box<Details<'a>>>,
    texts: Texts,
    bytes: usize,
}

impl<'a> Dwarf<'a> {
    /// That of `file`, which was found `at` a path that leads to `real_path`.
    pub fn load(
        file: &'a Binary,
        at: Candidate<'a>,
        real_path: &Path,
        places: Places<'a>,
        storage: &'a Storage,
    ) -> Option<Self> {
        let mut sections = Sections::new(file, &at.path, storage)?.dwarf();
        let found = supplement::find(&file.elf()?, &at, real_path, &places);
        let found = found.map_err(|problem| storage.report(problem));
        let supplement = found.ok().flatten().and_then(|found| {
            let shared = Sections::new(storage.keep(found.binary), &found.at.path, storage)?;
            Some(Units::new(shared.dwarf().into(), &found.at.path, storage))
        });
        sections.sup = supplement.as_ref().map(|it| Arc::clone(&it.sections));
        let units = Units::new(sections.into(), &at.path, storage);
        units.checked(units.sections.units().next())?;
        Some(Self {
            units,
            supplement,
            split: SplitUnits::new(places, at, storage),
            storage,
            indexes: RefCell::default(),
            index_bytes: Cell::new(0),
            cache: RefCell::default(),
        })
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let units = self.units.at(address).take(MOST_UNITS_AT_ONE_ADDRESS);
        let mut found = units.filter_map(|unit| self.frames_in(unit, address));
        found.find(|frames| !frames.is_empty()).unwrap_or_default()
    }

    fn frames_in(&self, start: usize, address: u64) -> Option<Vec<SourceFrame>> {
        let (mut indexes, cache) = (self.indexes.borrow_mut(), &mut *self.cache.borrow_mut());
        let index = indexes.entry(start).or_insert_with(|| {
            self.units.may_hold(self.index_bytes.get()).then_some(())?;
            let unit = self.units.checked(self.units.open(start))?;
            let skeleton = Skeleton::of(&unit, &self.units.sections);
            let split = skeleton.and_then(|it| self.split.find(&it, self.storage));
            let index = Index::new(&unit, split, &self.units);
            self.index_bytes.update(|bytes| bytes + index.bytes());
            Some(index)
        });
        let index = index.as_ref()?;
        let details = match cache.details.entry(start) {
            Entry::Occupied(details) => details.into_mut(),
            Entry::Vacant(place) => {
                let unit = self.units.open(start).ok()?;
                place.insert(Details::new(unit, index, &mut cache.bytes).into())
            }
        };
        let mut shared = Shared {
            units: &self.units,
            supplement: self.supplement.as_ref(),
            texts: &mut cache.texts,
            bytes: &mut cache.bytes,
        };
        Some(details.frames(address, index, &mut shared))
    }

    pub fn cached_bytes(&self) -> usize {
        let cache = self.cache.borrow();
        cache.bytes + cache.texts.bytes + self.files().map(Units::open_bytes).sum::<usize>()
    }

    pub fn drop_cache(&self) {
        self.cache.take();
        self.files().for_each(Units::close_all);
    }

    fn files(&self) -> impl Iterator<Item = &Units<'a>> {
        std::iter::once(&self.units).chain(&self.supplement)
    }

    /// Looks for every split unit. Returns how many there are, and how many of them are missing.
    pub fn count_split_units(&self) -> (usize, usize) {
        let (mut all, mut missing) = (0, 0);
        let units = self.units.all();
        for skeleton in units.filter_map(|unit| Skeleton::of(&unit, &self.units.sections)) {
            all += 1;
            missing += usize::from(self.split.find(&skeleton, &Storage::default()).is_none());
        }
        (all, missing)
    }

    /// Whether it has Rust that was built with `debug = "line-tables-only"`.
    pub fn has_bare_rust(&self) -> bool {
        let mut units = self.units.all();
        units.any(|unit| is_bare_rust(unit.unit_ref(&self.units.sections)).unwrap_or(false))
    }
}

/// Such a unit has inlined functions, and no function in it has a linkage name.
fn is_bare_rust(unit: UnitRef<'_, Reader<'_>>) -> Result<bool, gimli::Error> {
    let mut entries = unit.entries();
    let language = (entries.next_dfs()?).and_then(|root| root.attr_value(gimli::DW_AT_language));
    if language != Some(AttributeValue::Language(gimli::DW_LANG_Rust)) {
        return Ok(false);
    }
    let mut has_inlined = false;
    while let Some(entry) = entries.next_dfs()? {
        if entry.tag() == gimli::DW_TAG_subprogram && entry.has_attr(gimli::DW_AT_linkage_name) {
            return Ok(false);
        }
        has_inlined |= entry.has_attr(gimli::DW_AT_inline);
    }
    Ok(has_inlined)
}
