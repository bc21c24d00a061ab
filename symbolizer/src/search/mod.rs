//! Finds the files that hold a binary's debug info. None is used unless its id fits.

pub(crate) mod debug_file;
mod folder;
pub(crate) mod supplement;

use std::cell::OnceCell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use awaitscope_proc::files::{self, Refusal};

pub use self::folder::DebugFolder;
use crate::{Binary, Problem, SectionCache};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The file system as a binary's process sees it.
pub trait Files {
    /// Opens the regular files that may be the one at the absolute `path`, the likeliest first.
    fn open(&self, path: &Path) -> Vec<File>;

    /// The same, or why a file that is there is not opened.
    fn try_open(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        Ok(self.open(path))
    }
}

/// This process's own file system.
#[derive(Clone, Copy, Debug)]
pub struct HostFiles;

impl Files for HostFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        Vec::from_iter(files::open_named(path))
    }
}

/// A process's files, and the first that it was refused.
pub(crate) struct NotedFiles {
    pub files: Arc<dyn Files>,
    pub refused: OnceCell<Problem>,
}

impl Files for NotedFiles {
    fn open(&self, path: &Path) -> Vec<File> {
        self.files.try_open(path).unwrap_or_else(|refusal| {
            (self.refused).get_or_init(|| Problem::Refused(path.into(), refusal));
            Vec::new()
        })
    }
}

/// Has debug files by build id, as debuginfod does.
pub trait DebugServer: Send + Sync {
    /// The path of a copy of the file with this id. `purpose` tells the user what it is for.
    fn fetch(&self, id: &str, purpose: &Path) -> Option<PathBuf>;
}

/// Where to look for debug info, besides the target's own files and the host's `/usr/lib/debug`.
#[derive(Clone, Default)]
pub struct DebugSearch {
    /// The user's folders.
    pub folders: Arc<[DebugFolder]>,
    /// Asked only for what is nowhere else.
    pub server: Option<Arc<dyn DebugServer>>,
    /// Without it, compressed sections are unpacked into memory.
    pub unpacked: Option<Arc<dyn SectionCache>>,
}

impl DebugSearch {
    /// A binary in the folders, for a recording from another machine.
    pub fn binary(&self, is_wanted: impl Fn(&str) -> bool) -> Option<Binary> {
        (self.folders.iter())
            .flat_map(|folder| folder.with_id(&is_wanted))
            .flat_map(|path| Candidate::on_host(path).open())
            .map(|found| found.binary)
            .find(Binary::has_code)
    }
}

/// A path to try.
#[derive(Clone)]
pub(crate) struct Candidate<'a> {
    pub files: &'a dyn Files,
    pub path: PathBuf,
}

/// An ELF file, not yet known to be the right one.
pub(crate) struct Found<'a> {
    pub at: Candidate<'a>,
    /// Where its path's links lead.
    pub real_path: PathBuf,
    pub binary: Binary,
}

impl<'a> Candidate<'a> {
    pub fn on_host(path: impl Into<PathBuf>) -> Self {
        Self {
            files: &HostFiles,
            path: path.into(),
        }
    }

    /// Another path in the same file system.
    pub fn with_path(&self, path: PathBuf) -> Self {
        Self { path, ..*self }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn open(self) -> impl Iterator<Item = Found<'a>> {
        let files = self.files.open(&self.path);
        files.into_iter().filter_map(move |file| {
            let link = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
            Some(Found {
                binary: Binary::map(&file).ok()?,
                real_path: link.unwrap_or_else(|_| self.path.clone()),
                at: self.clone(),
            })
        })
    }
}

/// All the places of one binary's debug info.
#[derive(Clone)]
pub(crate) struct Places<'a> {
    pub binary: Candidate<'a>,
    pub search: &'a DebugSearch,
}

impl<'a> Places<'a> {
    /// `path` below each folder that is laid out as `/usr/lib/debug` is.
    pub fn in_debug_roots(&self, path: &Path) -> Vec<Candidate<'a>> {
        // These folders are read with the user's rights, so a target must not climb out of them.
        if path.components().any(|it| it == Component::ParentDir) {
            return Vec::new();
        }
        let path = path.strip_prefix("/").unwrap_or(path);
        let standard = Path::new(DEBUG_ROOT).join(path);
        let folders = self.search.folders.iter();
        folders
            .map(|folder| Candidate::on_host(folder.path().join(path)))
            .chain([self.binary.with_path(standard.clone())])
            // The host may have the debug files that an image lacks.
            .chain([Candidate::on_host(standard)])
            .collect()
    }

    /// The paths that `id` gives directly.
    pub fn by_id(&self, id: &str) -> Vec<Candidate<'a>> {
        let (first, rest) = id.split_at_checked(2).unwrap_or_default();
        let paths = [
            format!(".build-id/{first}/{rest}.debug"),
            format!("{id}/debuginfo"),
        ];
        let paths = paths.iter().filter(|_| !rest.is_empty());
        paths
            .flat_map(|path| self.in_debug_roots(path.as_ref()))
            .collect()
    }

    /// What `select` picks from each of the user's folders, which are read only if it comes to that.
    pub fn in_folders<I: IntoIterator<Item = &'a PathBuf>>(
        &self,
        select: impl FnMut(&'a DebugFolder) -> I,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let paths = self.search.folders.iter().flat_map(select);
        paths.map(Candidate::on_host)
    }

    pub fn on_server(&self, id: &str, purpose: &Path) -> impl Iterator<Item = Candidate<'a>> {
        let server = self.search.server.iter();
        let fetched = server.filter_map(|server| server.fetch(id, purpose));
        fetched.map(Candidate::on_host)
    }
}

/// `path` with `suffix` after its last character.
pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
