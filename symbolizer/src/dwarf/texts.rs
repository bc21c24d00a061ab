//! The names of functions and the paths of source files, each made once.

use std::sync::Arc;

use gimli::{AttributeValue, UnitOffset, UnitRef};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::Naming;
use super::sections::Reader;
use super::units::Units;

/// A name is two entries away at most, unless they refer to each other.
const MOST_REFERENCES: u8 = 16;
/// Of a shared string and its place in a table.
const OVERHEAD: usize = 64;

/// The files that an entry can refer to.
#[derive(Clone, Copy)]
pub(super) struct Reach<'f, 'a> {
    /// `None` for a split unit, which refers to no other.
    pub own: Option<&'f Units<'a>>,
    pub supplement: Option<&'f Units<'a>>,
}

#[derive(Default)]
pub(super) struct Texts {
    /// By the address in memory of the entry that was referred to.
    names: FxHashMap<usize, Option<Arc<str>>>,
    paths: FxHashSet<Arc<str>>,
    pub bytes: usize,
}

impl Texts {
    /// The linkage name, if there is one.
    pub fn name<'a>(
        &mut self,
        naming: Naming<'a>,
        unit: UnitRef<'_, Reader<'a>>,
        reach: Reach<'_, 'a>,
    ) -> Option<Arc<str>> {
        self.name_within(MOST_REFERENCES, naming, unit, reach)
    }

    fn name_within<'a>(
        &mut self,
        references: u8,
        naming: Naming<'a>,
        unit: UnitRef<'_, Reader<'a>>,
        reach: Reach<'_, 'a>,
    ) -> Option<Arc<str>> {
        let mut own = [naming.linkage_name, naming.name].into_iter().flatten();
        if let Some(name) = own.find_map(|it| unit.attr_string(it).ok()) {
            self.bytes += name.len() + OVERHEAD;
            return Some(text(name.slice()));
        }
        let references = references.checked_sub(1)?;
        let (units, offset) = match naming.origin? {
            AttributeValue::UnitRef(offset) => {
                return self.name_at(references, offset, unit, reach);
            }
            AttributeValue::DebugInfoRef(offset) => (reach.own?, offset),
            AttributeValue::DebugInfoRefSup(offset) => (reach.supplement?, offset),
            _ => return None,
        };
        let other = units.holding(offset)?;
        let (offset, own) = (offset.to_unit_offset(&other.header)?, Some(units));
        let other = other.unit_ref(&units.sections);
        self.name_at(references, offset, other, Reach { own, ..reach })
    }

    fn name_at<'a>(
        &mut self,
        references: u8,
        offset: UnitOffset,
        unit: UnitRef<'_, Reader<'a>>,
        reach: Reach<'_, 'a>,
    ) -> Option<Arc<str>> {
        let key = unit.header.range_from(offset..).ok()?.as_ptr().addr();
        if let Some(known) = self.names.get(&key) {
            return known.clone();
        }
        let name = self.name_within(references, Naming::read(unit, offset).ok()?, unit, reach);
        self.names.insert(key, name.clone());
        name
    }

    /// Of the file with this `number` in the unit's line program.
    pub fn path(&mut self, unit: UnitRef<'_, Reader<'_>>, number: u64) -> Option<Arc<str>> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(number)?;
        let mut path = unit.comp_dir.map_or(Vec::new(), |it| it.to_vec());
        // The first folder is the one in which the compiler ran.
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() > 0);
        for part in folder.into_iter().chain([file.path_name()]) {
            join(&mut path, unit.attr_string(part).ok()?.slice());
        }
        let path = text(&path);
        if let Some(known) = self.paths.get(&path) {
            return Some(Arc::clone(known));
        }
        self.bytes += path.len() + OVERHEAD;
        self.paths.insert(Arc::clone(&path));
        Some(path)
    }
}

pub(crate) fn text(bytes: &[u8]) -> Arc<str> {
    // The first is much the quicker.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), Arc::from)
}

/// The compiler may have run on Windows.
fn join(path: &mut Vec<u8>, part: &[u8]) {
    let has_root = |path: &[u8], slash| match path {
        [first, ..] if *first == slash => true,
        [_, b':', third, ..] => *third == slash,
        _ => false,
    };
    let slash = if has_root(path, b'\\') { b'\\' } else { b'/' };
    if has_root(part, b'/') || has_root(part, b'\\') {
        path.clear();
    } else if path.last().is_some_and(|&last| last != slash) {
        path.push(slash);
    }
    path.extend(part);
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_joined_as_on_the_system_that_built_them() {
        for (folder, file, joined) in [
            ("/app", "src/a.c", "/app/src/a.c"),
            ("/app/", "a.c", "/app/a.c"),
            ("/app", "/usr/a.h", "/usr/a.h"),
            ("", "a.c", "a.c"),
            (r"C:\app", "a.c", r"C:\app\a.c"),
            ("/app", "D:/a.c", "D:/a.c"),
        ] {
            let mut path = folder.into();
            super::join(&mut path, file.as_bytes());
            assert_eq!(path, joined.as_bytes());
        }
    }
}
