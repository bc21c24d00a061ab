//! Where assemblies and PDBs are looked for.

use std::fs::File;
use std::path::{Path, PathBuf};

use awaitscope_proc::files::{self, Refusal};

/// The file system as a process sees it.
pub trait Files {
    /// The regular files that may be the one at `path`, opened for reading, the likeliest first.
    /// The caller takes the first that is of the right build.
    ///
    /// `path` is untrusted. It is a bare name for an assembly that the process did not load from
    /// a file.
    fn open(&self, path: &Path) -> Vec<File>;

    /// The same, or why a file that is there is not opened.
    fn try_open(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        Ok(self.open(path))
    }
}

/// For recordings: a file of the same name in one of these folders, or else the path itself.
#[derive(Clone, Debug, Default)]
pub struct Beside(pub Vec<PathBuf>);

impl Files for Beside {
    fn open(&self, path: &Path) -> Vec<File> {
        let beside = self
            .0
            .iter()
            .filter_map(|folder| Some(folder.join(path.file_name()?)));
        beside
            .chain(path.is_absolute().then(|| path.to_owned()))
            .filter_map(|path| files::open_named(&path))
            .collect()
    }
}

impl<F: Files> Files for std::sync::Arc<F> {
    fn open(&self, path: &Path) -> Vec<File> {
        F::open(self, path)
    }

    fn try_open(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        F::try_open(self, path)
    }
}
