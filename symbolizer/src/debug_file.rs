//! Finds the separate debug file of a binary, in the places where gdb looks.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Binary;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The file system as a binary's process sees it.
pub trait Files {
    /// Opens the regular file at the absolute `path` for reading.
    fn open(&self, path: &Path) -> Option<File>;
}

/// This process's own file system.
#[derive(Clone, Copy, Debug)]
pub struct HostFiles;

impl Files for HostFiles {
    fn open(&self, path: &Path) -> Option<File> {
        path.is_file().then(|| File::open(path).ok())?
    }
}

/// The debug file of `binary`, which is at `path`. One that is of another build is passed over.
pub(crate) fn find(binary: &Binary, path: &Path, files: &dyn Files) -> Option<Binary> {
    by_build_id(binary, files).or_else(|| by_debuglink(binary, path, files))
}

fn open(path: &Path, files: &dyn Files) -> Option<Binary> {
    Binary::map(&files.open(path)?).ok()
}

fn by_build_id(binary: &Binary, files: &dyn Files) -> Option<Binary> {
    let (folder, name) = binary.build_id()?.split_at_checked(2)?;
    let path = PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{folder}/{name}.debug"));
    open(&path, files).filter(|debug| debug.build_id() == binary.build_id())
}

fn by_debuglink(binary: &Binary, path: &Path, files: &dyn Files) -> Option<Binary> {
    let (name, checksum) = binary.elf()?.gnu_debuglink().ok()??;
    let name = Path::new(OsStr::from_bytes(name)).file_name()?;
    let folder = path.parent()?;
    let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
    [folder.to_owned(), folder.join(".debug"), mirrored]
        .into_iter()
        .map(|folder| folder.join(name))
        .filter(|candidate| candidate != path)
        .filter_map(|candidate| open(&candidate, files))
        .find(|debug| match (debug.build_id(), binary.build_id()) {
            // As good as the checksum, without reading the whole file.
            (Some(theirs), Some(ours)) => theirs == ours,
            _ => crc32fast::hash(debug.bytes()) == checksum,
        })
}
