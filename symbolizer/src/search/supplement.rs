//! The file into which `dwz` has moved the DWARF that several binaries share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Object, ObjectSection};

use super::{Candidate, Found, Places};
use crate::Problem;
use crate::binary::{Elf, hexadecimal};

/// DWARF 5's `.debug_sup`, which both the supplement and its users have.
struct Link<'a> {
    in_supplement: bool,
    path: &'a [u8],
    id: &'a [u8],
}

impl<'a> Link<'a> {
    fn standard(elf: &Elf<'a>) -> Option<Self> {
        let bytes = elf.section_by_name(".debug_sup")?.data().ok()?;
        let mut bytes = EndianSlice::new(bytes, LittleEndian);
        let _version = bytes.read_u16().ok()?;
        let in_supplement = bytes.read_u8().ok()? != 0;
        let path = bytes.read_null_terminated_slice().ok()?.slice();
        let length = bytes.read_uleb128().ok()?.try_into().ok()?;
        Some(Self {
            in_supplement,
            path,
            id: bytes.slice().get(..length)?,
        })
    }

    fn gnu(elf: &Elf<'a>) -> Option<Self> {
        let (path, id) = elf.gnu_debugaltlink().ok()??;
        Some(Self {
            in_supplement: false,
            path,
            id,
        })
    }
}

/// The id of a DWARF 5 supplement, which has no build id.
pub(crate) fn own_id(elf: &Elf<'_>) -> Option<String> {
    let link = Link::standard(elf).filter(|link| link.in_supplement)?;
    Some(hexadecimal(link.id))
}

/// The supplement of `elf`, which was found `at` a path that leads to `real_path`, if it has one.
pub(crate) fn find<'a>(
    elf: &Elf<'_>,
    at: &Candidate<'a>,
    real_path: &Path,
    places: &Places<'a>,
) -> Result<Option<Found<'a>>, Problem> {
    let link = Link::gnu(elf).or_else(|| Link::standard(elf));
    let Some(link) = link.filter(|link| !link.in_supplement) else {
        return Ok(None);
    };
    let (path, id) = (
        Path::new(OsStr::from_bytes(link.path)),
        hexadecimal(link.id),
    );
    // A relative path starts at the file itself, not at a link to it in `.build-id`.
    let named = [real_path, &at.path].map(|from| at.with_path(from.with_file_name("").join(path)));
    let candidates = (named.into_iter().chain(places.by_id(&id)))
        .chain(places.in_folders(|folder| folder.with_id(|it| it == id)))
        .chain(places.on_server(&id, path));
    let mut problem = Problem::NoSupplement(path.into());
    for found in candidates.flat_map(Candidate::open) {
        if found.binary.debug_id().as_ref() == Some(&id) {
            return Ok(Some(found));
        }
        problem = Problem::OtherBuild(found.at.path);
    }
    Err(problem)
}
