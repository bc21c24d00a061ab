//! The files that `report` reads, told apart by their content.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use awaitscope_dotnet::assembly::Bytes;
use awaitscope_dotnet::nettrace;
use awaitscope_symbolizer::jit::{is_perf_map, process_of_dump};
use memmap2::Mmap;

use super::nettrace::Nettrace;
use crate::console::cause;

const PERF_MAGIC: &[u8; 8] = b"PERFILE2";

pub struct Input {
    pub path: PathBuf,
    pub bytes: Mmap,
}

pub struct Inputs {
    pub perf: Input,
    /// One for each process.
    pub nettraces: Vec<Nettrace>,
    nettrace_paths: Vec<PathBuf>,
    /// Perf maps and jitdumps.
    pub jit_files: Vec<Input>,
}

impl Inputs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut perfs, mut nettrace_paths, mut jit_files) = (Vec::new(), Vec::new(), Vec::new());
        let mut nettraces: Vec<Nettrace> = Vec::new();
        for path in paths {
            let (file, magic) = Input::open(path)?;
            if &magic == PERF_MAGIC {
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
                    "{} is neither a perf.data nor a nettrace, a perf map or a jitdump; leave it out: binaries and PDBs are found beside the inputs",
                    path.display()
                );
            }
        }
        let Some(perf) = perfs.pop() else {
            bail!("no input has samples; add the perf.data of `perf record -k mono -g`");
        };
        ensure!(
            perfs.is_empty(),
            "several inputs are perf.data files; report on one at a time"
        );
        Ok(Self {
            perf,
            nettraces,
            nettrace_paths,
            jit_files,
        })
    }

    /// Where binaries and PDBs may lie.
    pub fn folders(&self) -> Vec<PathBuf> {
        let files = self.nettrace_paths.iter().chain([&self.perf.path]);
        let folder = |path: &PathBuf| Some(std::path::absolute(path).ok()?.parent()?.into());
        let mut folders: Vec<_> = files.filter_map(folder).collect();
        folders.dedup();
        folders
    }
}

impl Input {
    /// With its first bytes.
    fn open(path: &Path) -> Result<(Self, [u8; 8])> {
        let failed = |error: std::io::Error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "perf writes it for its own user alone",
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
            "{} is not a file; name the perf.data and the nettrace themselves",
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
