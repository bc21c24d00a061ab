//! Functions, inlined calls and lines from DWARF, wherever its parts are.

mod sections;
mod split;

use std::path::Path;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, UnitRef};

pub(crate) use self::sections::Storage;
use self::sections::{Reader, Sections};
use self::split::SplitUnits;
use crate::binary::Elf;
use crate::search::{Candidate, Places, supplement};
use crate::{Problem, SourceFrame};

/// A binary's DWARF. It is parsed unit by unit, when an address needs it.
pub(crate) struct Dwarf<'a> {
    sections: Arc<gimli::Dwarf<Reader<'a>>>,
    context: addr2line::Context<Reader<'a>>,
    split: SplitUnits<'a>,
    storage: &'a Storage,
}

impl<'a> Dwarf<'a> {
    /// That of `elf`, which was found `at` a path that leads to `real_path`.
    pub fn load(
        elf: &Elf<'a>,
        at: Candidate<'a>,
        real_path: &Path,
        places: Places<'a>,
        storage: &'a Storage,
    ) -> Option<Self> {
        let mut sections = Sections::new(elf, &at.path, storage).dwarf();
        match supplement::find(elf, &at, real_path, &places) {
            Ok(None) => {}
            Ok(Some(found)) => {
                let shared = storage.keep(found.binary).elf();
                let shared = shared.map(|elf| Sections::new(&elf, &found.at.path, storage).dwarf());
                sections.sup = shared.map(Arc::new);
            }
            Err(problem) => storage.report(problem),
        }
        let sections = Arc::new(sections);
        let context = addr2line::Context::from_arc_dwarf(Arc::clone(&sections))
            .inspect_err(|_| storage.report(Problem::Damaged(at.path.clone())));
        Some(Self {
            context: context.ok()?,
            split: SplitUnits::new(places, at, storage),
            sections,
            storage,
        })
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Result<Vec<SourceFrame>, gimli::Error> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split.find(&load, self.storage);
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            // An inlined call whose name is in a missing supplement.
            frames.pop_if(|inner: &mut SourceFrame| inner.symbol.is_none());
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            frames.push(SourceFrame {
                symbol: frame
                    .function
                    .map(|function| function.name.to_string_lossy().into_owned()),
                file: file.map(str::to_owned),
                line: line.filter(|&line| line != 0),
            });
        }
        Ok(frames)
    }

    /// Looks for every split unit. Returns how many there are, and how many of them are missing.
    pub fn count_split_units(&self) -> (usize, usize) {
        let (mut all, mut missing) = (0, 0);
        for unit in self.units() {
            let Some(dwo_id) = unit.dwo_id else { continue };
            let name = unit.dwo_name().ok().flatten();
            let skeleton = SplitDwarfLoad {
                dwo_id,
                comp_dir: unit.comp_dir,
                path: name.and_then(|name| self.sections.attr_string(&unit, name).ok()),
                parent: Arc::clone(&self.sections),
            };
            all += 1;
            missing += usize::from(self.split.find(&skeleton, &Storage::default()).is_none());
        }
        (all, missing)
    }

    /// Whether it has Rust that was built with `debug = "line-tables-only"`.
    pub fn has_bare_rust(&self) -> bool {
        (self.units()).any(|unit| is_bare_rust(unit.unit_ref(&self.sections)).unwrap_or(false))
    }

    fn units(&self) -> impl Iterator<Item = gimli::Unit<Reader<'a>>> {
        let mut headers = self.sections.units();
        std::iter::from_fn(move || headers.next().ok()?)
            .filter_map(|header| self.sections.unit(header).ok())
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
