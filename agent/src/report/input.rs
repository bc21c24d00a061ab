//! The files that `report` reads, told apart by their content.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use awaitscope_dotnet::assembly::Bytes;
use awaitscope_dotnet::nettrace;
use awaitscope_symbolizer::jit::{is_perf_map, process_of_dump};
use memmap2::Mmap;

use super::nettrace::Nettrace;
use crate::console::cause;
use crate::private;
use crate::saved::{Saved, container};
use crate::target::Root;

const PERF_MAGIC: &[u8; 8] = b"PERFILE2";

pub struct Input {
    pub path: PathBuf,
    pub bytes: Mmap,
}

pub struct Inputs {
    /// Those that have a profile.
    pub captures: Vec<Input>,
    /// The captures of `record --events-only`.
    pub events: Vec<Input>,
    pub perf: Option<Input>,
    /// One for each process.
    pub nettraces: Vec<Nettrace>,
    pub nettrace_paths: Vec<PathBuf>,
    /// Perf maps and jitdumps.
    pub jit_files: Vec<Input>,
}

impl Inputs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut perfs, mut nettrace_paths, mut jit_files) = (Vec::new(), Vec::new(), Vec::new());
        let mut nettraces: Vec<Nettrace> = Vec::new();
        let (mut captures, mut events) = (Vec::new(), Vec::new());
        for path in paths {
            let (file, magic) = Input::open(path)?;
            if &magic == container::MAGIC {
                let saved = Saved::open(&file.bytes);
                match saved.map_err(|error| anyhow!("{} {error}", path.display()))? {
                    Some(_) => captures.push(file),
                    None => events.push(file),
                }
            } else if &magic == PERF_MAGIC {
                perfs.push(file);
            } else if &magic == nettrace::MAGIC {
                let new = Nettrace::new(path.display().to_string(), Bytes::new(file.bytes))?;
                match nettraces.iter_mut().find(|it| it.process == new.process) {
                    Some(known) => known.merge(new)?,
                    None => nettraces.push(new),
                }
                nettrace_paths.push(file.path);
            } else if process_of_dump(&file.bytes).is_some() || is_perf_map(&file.bytes) {
                jit_files.push(file);
            } else {
                bail!(
                    "{} is neither a perf.data nor a nettrace, a capture, a perf map or a jitdump; leave it out: binaries and PDBs are found beside the inputs",
                    path.display()
                );
            }
        }
        ensure!(
            perfs.len() <= 1,
            "several inputs are perf.data files; turn each into a capture with -o NAME.awaitscope, and report on those"
        );
        Ok(Self {
            captures,
            events,
            perf: perfs.pop(),
            nettraces,
            nettrace_paths,
            jit_files,
        })
    }

    /// Whether any is no capture of a profile, and so is still to be joined and named.
    pub fn has_samples(&self) -> bool {
        self.perf.is_some()
            || !(self.events.is_empty() && self.nettraces.is_empty() && self.jit_files.is_empty())
    }

    /// Where binaries and PDBs may lie. The paths in another user's file get that user's rights.
    pub fn root(&self) -> Arc<Root> {
        let perf = self.perf.as_ref().map(|it| &it.path);
        let files = self.nettrace_paths.iter().chain(perf);
        let folder = |path: &PathBuf| Some(std::path::absolute(path).ok()?.parent()?.into());
        let mut folders: Vec<_> = files.clone().filter_map(folder).collect();
        folders.dedup();
        let files = files.filter_map(|path| path.metadata().ok());
        let of_others = files.filter(|it| !private::is_trusted(it.uid()));
        of_others.fold(Arc::new(Root::beside(folders)), |root, file| {
            root.for_paths_of((&file).into())
        })
    }
}

impl Input {
    /// With its first bytes.
    pub fn open(path: &Path) -> Result<(Self, [u8; 8])> {
        let failed = |error: std::io::Error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    "it is written for its own user alone, so use sudo or chown"
                }
                _ => "check the path",
            };
            anyhow!(
                "cannot read {}: {}; {remedy}",
                path.display(),
                cause(&error)
            )
        };
        ensure!(
            path.metadata().map_err(failed)?.is_file(),
            "{} is not a file; name the captures, the perf.data or the nettrace themselves",
            path.display()
        );
        let file = File::open(path).map_err(failed)?;
        let mut magic = [0; 8];
        file.read_at(&mut magic, 0).map_err(failed)?;
        // SAFETY: the bytes are only parsed, as hostile. If the file shrinks, they read as zeros.
        let bytes = unsafe { Mmap::map(&file) }.map_err(failed)?;
        let path = path.into();
        Ok((Self { path, bytes }, magic))
    }
}
