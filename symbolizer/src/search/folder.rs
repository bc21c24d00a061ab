//! A folder of the user's, with debug files in any layout.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Candidate;

/// So that a folder such as `/` costs seconds and not hours.
const MOST_ENTRIES: usize = 200_000;

/// A folder that is searched for debug files, with all below it.
#[derive(Debug)]
pub struct DebugFolder {
    path: PathBuf,
    index: OnceLock<Index>,
}

/// The ELF files.
#[derive(Debug, Default)]
struct Index {
    by_id: Vec<(String, PathBuf)>,
    by_name: BTreeMap<OsString, Vec<PathBuf>>,
    packages: Vec<PathBuf>,
}

impl DebugFolder {
    /// Fails unless `path` is a folder that can be read.
    pub fn open(path: &Path) -> io::Result<Self> {
        std::fs::read_dir(path)?;
        Ok(Self {
            path: std::path::absolute(path)?,
            index: OnceLock::new(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn with_id(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = &PathBuf> {
        let files = self.index().by_id.iter();
        files.filter_map(move |(id, path)| is_wanted(id).then_some(path))
    }

    pub(crate) fn with_name(&self, name: &OsStr) -> &[PathBuf] {
        self.index().by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The `.dwp` files, which have no id of their own.
    pub(crate) fn packages(&self) -> &[PathBuf] {
        &self.index().packages
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            files_below(&self.path)
                .into_iter()
                .for_each(|path| index.add(path));
            index
        })
    }
}

impl Index {
    fn add(&mut self, path: PathBuf) {
        let Some(found) = Candidate::on_host(&path).open().next() else {
            return;
        };
        if let Some(id) = found.binary.debug_id() {
            self.by_id.push((id, path.clone()));
        }
        if path.extension() == Some("dwp".as_ref()) {
            self.packages.push(path.clone());
        }
        let name = path.file_name().unwrap_or_default().into();
        self.by_name.entry(name).or_default().push(path);
    }
}

/// The nearest first. Links to folders are not followed, because they can form a loop.
fn files_below(root: &Path) -> Vec<PathBuf> {
    let (mut folders, mut files) = (VecDeque::from([root.to_owned()]), Vec::new());
    let mut left = MOST_ENTRIES;
    while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.take(left) {
            left -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push_back(entry.path()),
                _ => files.push(entry.path()),
            }
        }
    }
    files
}
