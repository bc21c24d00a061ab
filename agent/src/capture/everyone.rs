//! Watches processes that are found while a capture runs, and lets go of them.

use std::io::ErrorKind;

use awaitscope_ebpf::{Pid, Watch, now};
use awaitscope_proc::Proc;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::process::Process;
use super::{Capture, SHORTEST_PAUSE};
use crate::cli::Stacks;
use crate::profile::Labels;
use crate::{console, target};

/// Why a process is not watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// It is a thread of the kernel's, or has ended.
    NoCode,
    NotPermitted,
    TooMany,
}

impl Refusal {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::NoCode => "it runs no user code",
            Self::NotPermitted => {
                "awaitscope may not read it; run as root, or grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
            }
            Self::TooMany => "there is no room for more processes or open files; choose fewer",
        }
    }
}

/// Where a process's async callers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AsyncCode {
    Dotnet,
    Sdk,
}

impl Capture {
    /// Adds those that are new since the last call. Tables, rings and runtimes wait for a sample.
    pub fn watch_all(&mut self) {
        let listed = Proc::all()
            .filter(|&it| it != Proc::own())
            .map(|it| Pid(it.0));
        let passed_over = std::mem::take(&mut self.passed_over);
        for pid in listed {
            if self.processes.contains_key(&pid) {
                continue;
            }
            if !passed_over.contains(&pid) {
                match self.adopt(pid) {
                    Ok(()) => continue,
                    Err(it @ Refusal::TooMany) => {
                        console::warn(format_args!(
                            "process {pid} is not watched: {}",
                            it.remedy()
                        ));
                    }
                    Err(_) => {}
                }
            }
            self.passed_over.insert(pid);
        }
    }

    /// Adds one, or gives it other labels. Its runtime is followed at once.
    pub fn watch(&mut self, pid: Pid, labels: Labels) -> Result<(), Refusal> {
        if !(self.processes.get(&pid)).is_some_and(|it| it.has_its_id(&self.shared)) {
            self.remove(pid);
            self.adopt(pid)?;
        }
        let process = self.processes.get_mut(&pid).expect("it was just added");
        process.labels = labels;
        self.dotnet
            .add_if_found(process.label(), &mut process.dotnet);
        Ok(())
    }

    /// Its samples so far are kept.
    pub fn release(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.watch = Watch::Nothing;
            process.publish(&mut self.shared);
            self.take_events();
            self.remove(pid);
            self.shared.sampler.forget(pid);
        }
    }

    /// `None` unless it is watched and runs.
    pub fn watched(&self, pid: Pid) -> Option<Option<AsyncCode>> {
        let process = self.processes.get(&pid).filter(|it| !it.gone)?;
        Some(match self.dotnet.follows(pid) {
            true => Some(AsyncCode::Dotnet),
            false => process.ring.rings().next().map(|_| AsyncCode::Sdk),
        })
    }

    /// Finds the rings of processes that use no CPU time, before the first sample needs them.
    pub fn look_for_rings(&mut self) {
        for process in self.processes.values_mut() {
            if self.stacks == Stacks::Logical
                && process.ring.is_due()
                && !self.dotnet.follows(process.pid)
                && process.has_its_id(&self.shared)
                && process.ring.look(process.pid, &mut self.rings)
            {
                process.publish(&mut self.shared);
                // Its lanes may fill fast.
                self.pause = SHORTEST_PAUSE;
            }
        }
    }

    /// Asks again the .NET runtimes that have failed to answer.
    pub fn retry_runtimes(&mut self) {
        for pid in self.dotnet.take_broken() {
            let process = self.processes.get_mut(&pid);
            if let Some(process) = process.filter(|it| !it.gone && it.has_its_id(&self.shared)) {
                self.dotnet
                    .add_if_found(process.label(), &mut process.dotnet);
            }
        }
    }

    /// The processes that were made or have begun another program since the last call, watched or
    /// not. `None` if that is not known, as at the first call.
    pub fn take_stirred(&mut self) -> Option<FxHashSet<Pid>> {
        self.stirred.replace(FxHashSet::default())
    }

    fn adopt(&mut self, pid: Pid) -> Result<(), Refusal> {
        let refusal = |error: std::io::Error| match error.raw_os_error() {
            _ if error.kind() == ErrorKind::PermissionDenied => Refusal::NotPermitted,
            Some(libc::EMFILE | libc::ENFILE) => Refusal::TooMany,
            _ => Refusal::NoCode,
        };
        if target::regions(pid).map_err(refusal)?.is_empty() {
            return Err(Refusal::NoCode);
        }
        (self.shared.sampler.watch(pid, Watch::Nothing)).map_err(|_| Refusal::TooMany)?;
        let mut process = Process::new(pid, Watch::Process, now());
        if !process.read(&mut self.shared).unwrap_or(false) {
            self.shared.sampler.forget(pid);
            return Err(Refusal::NoCode);
        }
        process.publish(&mut self.shared);
        self.processes.insert(pid, process);
        Ok(())
    }
}
