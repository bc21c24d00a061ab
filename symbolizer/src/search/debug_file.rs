//! The separate debug file of a binary.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::Object;

use super::{Candidate, Found, Places, with_suffix};
use crate::{Binary, Problem};

/// A sparse file can be of any size, and its checksum would take hours.
const LARGEST_SUMMED: usize = 8 << 30;

/// What a binary says of its debug file.
struct Wanted<'a> {
    build_id: Option<&'a str>,
    /// From `.gnu_debuglink`: a file name and a checksum.
    link: Option<(&'a OsStr, u32)>,
}

impl<'a> Wanted<'a> {
    fn by(binary: &'a Binary) -> Self {
        let link = || {
            let (name, checksum) = binary.elf()?.gnu_debuglink().ok()??;
            Some((Path::new(OsStr::from_bytes(name)).file_name()?, checksum))
        };
        Self {
            build_id: binary.build_id(),
            link: link(),
        }
    }

    fn is(&self, debug: &Binary) -> bool {
        match (self.build_id, debug.build_id()) {
            // As good as the checksum, without reading the whole file.
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => (self.link).is_some_and(|(_, sum)| {
                debug.bytes().len() <= LARGEST_SUMMED && crc32fast::hash(debug.bytes()) == sum
            }),
        }
    }
}

/// The first file of the same build with DWARF, or else with a symbol table.
pub(crate) fn find<'a>(
    binary: &Binary,
    places: &Places<'a>,
    problems: &mut Vec<Problem>,
) -> Option<Found<'a>> {
    let wanted = Wanted::by(binary);
    if wanted.build_id.is_none() && wanted.link.is_none() {
        return None;
    }
    let (mut symbols_only, mut other_build) = (None, None);
    let files = candidates(&wanted, places).flat_map(Candidate::open);
    for found in files.filter(|found| found.binary.has_debug_info()) {
        match wanted.is(&found.binary) {
            true if found.binary.has_dwarf() => return Some(found),
            true => symbols_only = symbols_only.or(Some(found)),
            false => other_build = other_build.or(Some(found.at.path)),
        }
    }
    problems.extend(other_build.map(Problem::OtherBuild));
    symbols_only.filter(|_| !binary.has_symbol_table())
}

/// The cheapest first.
fn candidates<'a>(wanted: &Wanted<'_>, places: &Places<'a>) -> impl Iterator<Item = Candidate<'a>> {
    let binary = &places.binary;
    let mut direct = wanted.build_id.map_or(Vec::new(), |id| places.by_id(id));
    let mut names = Vec::new();
    if let Some((name, _)) = wanted.link {
        let linked = binary.folder().join(name);
        direct.extend((linked != binary.path).then(|| binary.with_path(linked.clone())));
        direct.push(binary.with_path(binary.folder().join(".debug").join(name)));
        direct.extend(places.in_debug_roots(&linked));
        names.push(name.to_owned());
    }
    for path in [with_suffix(&binary.path, ".debug"), binary.path.clone()] {
        direct.extend(places.in_debug_roots(&path));
        names.extend(path.file_name().map(OsStr::to_owned));
    }
    let id = wanted.build_id;
    let same_id = places.in_folders(move |folder| folder.with_id(move |it| Some(it) == id));
    let same_name = (names.into_iter())
        .flat_map(|name| places.in_folders(move |folder| folder.with_name(&name)));
    let fetched = id
        .into_iter()
        .flat_map(|id| places.on_server(id, &binary.path));
    direct
        .into_iter()
        .chain(same_id)
        .chain(same_name)
        .chain(fetched)
}
