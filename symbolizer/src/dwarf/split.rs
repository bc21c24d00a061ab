//! Split DWARF: the binary has a skeleton of each unit, and the rest is in a `.dwp` package or in
//! the unit's own `.dwo` file.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{
    AttributeValue, DebugAbbrev, DebugInfo, Dwarf, DwarfPackage, DwoId, LittleEndian, SectionId,
    UnitHeader, UnitType,
};

use super::sections::{Reader, Sections, Storage};
use super::units::Unit;
use crate::Problem;
use crate::search::{Candidate, Places, with_suffix};

type Packages<'a> = OnceCell<Vec<(PathBuf, DwarfPackage<Reader<'a>>)>>;

/// What the binary says of a split unit.
pub(super) struct Skeleton<'a> {
    id: DwoId,
    built_in: Option<Reader<'a>>,
    name: Option<Reader<'a>>,
    parent: Arc<Dwarf<Reader<'a>>>,
}

impl<'a> Skeleton<'a> {
    pub fn of(unit: &Unit<'a>, parent: &Arc<Dwarf<Reader<'a>>>) -> Option<Self> {
        let id = unit.dwo_id?;
        let name = unit.dwo_name().ok().flatten();
        Some(Self {
            id,
            built_in: unit.comp_dir,
            name: name.and_then(|name| parent.attr_string(unit, name).ok()),
            parent: Arc::clone(parent),
        })
    }
}

/// Finds the split units of one binary.
pub(super) struct SplitUnits<'a> {
    places: Places<'a>,
    /// The file that has the skeletons.
    holder: Candidate<'a>,
    storage: &'a Storage,
    /// The packages that are named after the binary.
    own: Packages<'a>,
    /// All those in the user's folders.
    others: Packages<'a>,
}

impl<'a> SplitUnits<'a> {
    pub fn new(places: Places<'a>, holder: Candidate<'a>, storage: &'a Storage) -> Self {
        Self {
            places,
            holder,
            storage,
            own: OnceCell::new(),
            others: OnceCell::new(),
        }
    }

    /// The unit that `skeleton` stands for. A `.dwo` file is kept in `storage`.
    pub fn find<'s>(
        &self,
        skeleton: &Skeleton<'a>,
        storage: &'s Storage,
    ) -> Option<Dwarf<Reader<'s>>>
    where
        'a: 's,
    {
        let packed = |packages: &[(PathBuf, DwarfPackage<_>)]| {
            let mut packages = packages.iter().map(|(_, package)| package);
            packages.find_map(|it| it.find_cu(skeleton.id, &skeleton.parent).ok()?)
        };
        let own = self
            .own
            .get_or_init(|| self.open_packages(self.own_packages()));
        if let Some(unit) = packed(own) {
            return Some(unit);
        }
        let path = |text: Option<Reader<'a>>| {
            Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.slice())))
        };
        let (built_in, name) = (path(skeleton.built_in), path(skeleton.name));
        let mut other_build = own.first().map(|(path, _)| path.clone());
        for found in self.loose_files(built_in, name).flat_map(Candidate::open) {
            let sections = Sections::new(storage.keep(found.binary), &found.at.path, storage);
            match sections.and_then(|sections| loose_unit(&sections, skeleton.id)) {
                Some(mut unit) => {
                    unit.make_dwo(&skeleton.parent);
                    return Some(unit);
                }
                None => other_build = other_build.or(Some(found.at.path)),
            }
        }
        let others = || self.open_packages(self.places.in_folders(|folder| folder.packages()));
        let unit = packed(self.others.get_or_init(others));
        if unit.is_none() {
            let missing = || Problem::NoSplitUnit(built_in.join(name));
            self.storage
                .report(other_build.map_or_else(missing, Problem::OtherBuild));
        }
        unit
    }

    fn own_packages(&self) -> impl Iterator<Item = Candidate<'a>> {
        let (binary, holder) = (&self.places.binary, &self.holder);
        let beside = with_suffix(&binary.path, ".dwp");
        let mut candidates = self.places.in_debug_roots(&beside);
        candidates.insert(0, binary.with_path(beside));
        if holder.path != binary.path {
            let paths = [
                with_suffix(&holder.path, ".dwp"),
                holder.path.with_extension("dwp"),
            ];
            candidates.extend(paths.map(|path| holder.with_path(path)));
        }
        candidates.into_iter()
    }

    fn open_packages(
        &self,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Vec<(PathBuf, DwarfPackage<Reader<'a>>)> {
        let (mut packages, mut seen) = (Vec::new(), Vec::new());
        for found in candidates.flat_map(Candidate::open) {
            let file = self.storage.keep(found.binary);
            let sections = Sections::new(file, &found.at.path, self.storage);
            let Some(sections) = sections.filter(|_| !seen.contains(&found.real_path)) else {
                continue;
            };
            seen.push(found.real_path);
            let section = |id| Ok::<_, gimli::Error>(sections.split(id));
            match DwarfPackage::load(section, Reader::new(&[], LittleEndian)) {
                // GNU dwp 2.40 packs DWARF 5 without an error, and without an index.
                Ok(package) if package.cu_index.unit_count() > 0 => {
                    packages.push((found.at.path, package))
                }
                _ => self.storage.report(Problem::Damaged(found.at.path)),
            }
        }
        packages
    }

    /// Where the compiler wrote it, beside the binary, and in the user's folders.
    fn loose_files(&self, built_in: &Path, name: &'a Path) -> impl Iterator<Item = Candidate<'a>> {
        let binary = &self.places.binary;
        let (folder, file_name) = (binary.folder(), name.file_name().unwrap_or_default());
        let mut paths = vec![
            folder.join(built_in).join(name),
            folder.join(name),
            folder.join(file_name),
        ];
        paths.dedup();
        let near = paths.into_iter().map(|path| binary.with_path(path));
        near.chain(
            self.places
                .in_folders(move |folder| folder.with_name(file_name)),
        )
    }
}

/// The DWARF of a `.dwo` file, cut to the unit `id`: it can have type units too, or after LTO several.
fn loose_unit<'s>(sections: &Sections<'s, '_>, id: DwoId) -> Option<Dwarf<Reader<'s>>> {
    let abbreviations = sections.split(SectionId::DebugAbbrev);
    let unit = sections.split_infos().find_map(|info| {
        let mut headers = DebugInfo::from(info).units();
        let header = std::iter::from_fn(|| headers.next().ok()?)
            .find(|header| id_of(header, &abbreviations.into()) == Some(id))?;
        Some(info.range_from(header.debug_info_offset()?.0..))
    })?;
    let Ok(dwarf) = Dwarf::load(|section| {
        Ok::<_, Infallible>(match section {
            SectionId::DebugInfo => unit,
            SectionId::DebugAbbrev => abbreviations,
            _ => sections.split(section),
        })
    });
    Some(dwarf)
}

fn id_of<'s>(
    header: &UnitHeader<Reader<'s>>,
    abbreviations: &DebugAbbrev<Reader<'s>>,
) -> Option<DwoId> {
    if let UnitType::SplitCompilation(id) = header.type_() {
        return Some(id);
    }
    let abbreviations = header.abbreviations(abbreviations).ok()?;
    let mut entries = header.entries(&abbreviations);
    match entries
        .next_dfs()
        .ok()??
        .attr_value(gimli::DW_AT_GNU_dwo_id)?
    {
        AttributeValue::DwoId(id) => Some(id),
        _ => None,
    }
}
