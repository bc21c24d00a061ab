//! Finds the right build of a file, on disk or in the app's bundle, and notes what goes wrong.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Files;
use super::loaded::Loaded;
use crate::assembly::{AssemblyError, Bundle, Bytes, Pdb};

/// Keeps a process that loads assemblies without end from filling the memory.
const MOST_PROBLEMS: usize = 1024;

/// A file that is needed and cannot be used. A PDB that is simply absent is no problem.
#[derive(Debug)]
pub struct Problem {
    /// As the process sees it.
    pub path: PathBuf,
    /// `None` if there is no such file.
    pub error: Option<AssemblyError>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{}: {error}", self.path.display()),
            None => write!(f, "{}: it was not found", self.path.display()),
        }
    }
}

pub(super) struct Search<F> {
    files: F,
    /// The only candidate for its path.
    pub(super) given: Option<(PathBuf, Bytes)>,
    /// With the path of its executable.
    pub(super) bundle: Option<(PathBuf, Bundle)>,
    pub(super) problems: Vec<Problem>,
}

impl<F: Files> Search<F> {
    pub(super) fn new(files: F) -> Self {
        Self {
            files,
            given: None,
            bundle: None,
            problems: Vec::new(),
        }
    }

    pub(super) fn open_bundle(&mut self, executable: &Path) {
        let bundle = self.required(executable, |bytes, _| Bundle::parse(&bytes));
        self.bundle = bundle.flatten().map(|bundle| (executable.into(), bundle));
    }

    pub(super) fn assembly(&mut self, path: &Path, guid: Option<[u8; 16]>) -> Option<Arc<Loaded>> {
        self.required(path, |bytes, path| Loaded::new(bytes, path, guid))
    }

    /// The first candidate for `path` that `parse` accepts. It gets the candidate's path too.
    pub(super) fn required<T>(
        &mut self,
        path: &Path,
        parse: impl Fn(Bytes, &Path) -> Result<T, AssemblyError>,
    ) -> Option<T> {
        self.first(path, |file| Ok(Bytes::map(file)?), parse)
            .map_err(|error| self.note(path, error))
            .ok()
    }

    pub(super) fn pdb(&mut self, loaded: &Loaded) -> Option<Pdb> {
        let mut problem = None;
        match loaded.assembly.embedded_pdb() {
            Some(Ok(pdb)) => return Some(pdb),
            Some(Err(error)) => problem = Some((loaded.path.clone(), error)),
            None => {}
        }
        for path in loaded.pdb_paths() {
            match self.first(&path, Bytes::read, |bytes, _| {
                loaded.assembly.check_pdb(Pdb::parse(&bytes)?)
            }) {
                Ok(pdb) => return Some(pdb),
                Err(error) => problem = problem.or(error.map(|error| (path, error))),
            }
        }
        let (path, error) = problem?;
        self.note(&path, Some(error));
        None
    }

    fn first<T>(
        &self,
        path: &Path,
        load: impl Fn(&File) -> Result<Bytes, AssemblyError>,
        parse: impl Fn(Bytes, &Path) -> Result<T, AssemblyError>,
    ) -> Result<T, Option<AssemblyError>> {
        if let Some((_, bytes)) = self.given.as_ref().filter(|(given, _)| given == path) {
            return parse(bytes.clone(), path).map_err(Some);
        }
        let bundled = self.bundle.iter().flat_map(|(executable, bundle)| {
            let files = bundle.files().iter();
            let files = files.map(|file| (file, executable.with_file_name(&file.path)));
            // Events give a bundled assembly's path in full, or just its name.
            let files = files.filter(|(_, full)| full.ends_with(path));
            files
                .take(1)
                .map(|(file, full)| parse(file.contents()?, &full))
        });
        let on_disk = std::iter::once_with(|| match self.files.try_open(path) {
            Ok(files) => files.into_iter().map(Ok).collect(),
            Err(refusal) => vec![Err(refusal)],
        });
        let on_disk = on_disk.flatten().map(|file| parse(load(&file?)?, path));
        let mut first_error = None;
        for candidate in bundled.chain(on_disk) {
            match candidate {
                Ok(found) => return Ok(found),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error)
    }

    pub(super) fn note(&mut self, path: &Path, error: Option<AssemblyError>) {
        if self.problems.len() < MOST_PROBLEMS
            && !self.problems.iter().any(|known| known.path == path)
        {
            let path = path.into();
            self.problems.push(Problem { path, error });
        }
    }
}
