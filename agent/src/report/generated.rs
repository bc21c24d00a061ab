//! The perf maps and jitdumps among the inputs, and the processes that they are of.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use awaitscope_symbolizer::jit::{Clock, JitCode, process_of_dump};
use rustc_hash::FxHashMap;

use super::input::Input;
use crate::console;
use crate::jit::{JitNames, Source};

struct Process {
    names: Arc<JitNames>,
    /// One of its files, until it has a sample.
    unused: Option<PathBuf>,
}

pub struct Generated(FxHashMap<u32, Process>);

impl Generated {
    /// A jitdump's times count if the samples' clock `is_monotonic`.
    pub fn read(files: &[Input], is_monotonic: bool) -> Result<Self> {
        let mut processes = FxHashMap::default();
        for Input { path, bytes } in files {
            let (name, of_dump) = (path.display(), process_of_dump(bytes));
            let pid = process_in_name(path).or(of_dump).with_context(|| {
                format!("{name} does not say which process it is of; rename it to perf-PID.map")
            })?;
            let process = processes.entry(pid).or_insert_with(|| Process {
                names: Arc::default(),
                unused: Some(path.clone()),
            });
            let sources = &mut *process.names.sources();
            let (source, code) = match of_dump {
                Some(_) => {
                    let clock = is_monotonic.then(Clock::default);
                    (&mut sources.dump, JitCode::dump(clock))
                }
                None => (&mut sources.perf_map, JitCode::perf_map()),
            };
            ensure!(
                source.is_none(),
                "{name} is the second of its kind for process {pid}; leave one out"
            );
            *source = Some(Source::whole(path.clone(), code, bytes));
        }
        Ok(Self(processes))
    }

    pub fn names_of(&mut self, pid: u32) -> Option<&Arc<JitNames>> {
        let process = self.0.get_mut(&pid)?;
        process.unused = None;
        Some(&process.names)
    }

    pub fn warn_of_unused(&self) {
        for (pid, process) in &self.0 {
            if let Some(path) = &process.unused {
                console::warn(format_args!(
                    "{} is not used: process {pid} has no samples, or has a nettrace; put the PID that perf saw in its name",
                    path.display()
                ));
            }
        }
    }
}

/// The number in `perf-PID.map` or `jit-PID.dump`.
fn process_in_name(path: &Path) -> Option<u32> {
    path.file_stem()?.to_str()?.rsplit_once('-')?.1.parse().ok()
}
