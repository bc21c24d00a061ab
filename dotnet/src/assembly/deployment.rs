//! Recognises a process as .NET by the files that it maps.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

/// Where a process has its runtime from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deployment {
    /// An installation that apps share.
    FrameworkDependent,
    /// A copy in the app's own folder.
    SelfContained,
    /// It is linked into the executable.
    SingleFile,
}

impl Deployment {
    /// Set if the mapped file at `path` is the runtime's library.
    pub fn of_library(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_bytes();
        if name.strip_suffix(b" (deleted)").unwrap_or(name) != b"libcoreclr.so" {
            return None;
        }
        let versions = path.ancestors().nth(2);
        Some(match versions {
            Some(folder) if folder.ends_with("Microsoft.NETCore.App") => Self::FrameworkDependent,
            _ => Self::SelfContained,
        })
    }

    /// Set if the runtime is linked into a process's main executable, so that it maps no library.
    /// An app that was compiled by Native AOT is native code, and gives `None`.
    pub fn of_executable(executable: &[u8]) -> Option<Self> {
        let elf = ElfFile64::<Endianness>::parse(executable).ok()?;
        let mut exports = elf
            .dynamic_symbols()
            .filter(|symbol| !symbol.is_undefined());
        let has_runtime = exports.any(|symbol| symbol.name_bytes() == Ok(b"DotNetRuntimeInfo"));
        has_runtime.then_some(Self::SingleFile)
    }
}

impl fmt::Display for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FrameworkDependent => "framework-dependent",
            Self::SelfContained => "self-contained",
            Self::SingleFile => "single-file",
        })
    }
}
