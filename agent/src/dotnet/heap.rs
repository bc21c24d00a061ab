//! Async callers on .NET 8 to 10: finds the heap's layout, keeps the BPF program taught, and joins.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::assembly::{Assembly, Deployment};
use awaitscope_dotnet::code::{CodeMap, ModuleId};
use awaitscope_dotnet::heap::{Heap, HeapSample, Joined, LayoutError, Lesson, Runtime, Target};
use awaitscope_dotnet::parked::{self, Parked};
use awaitscope_dotnet::symbols::Symbols;
use awaitscope_ebpf::{DotnetMaps, Epoch, Pid};
use awaitscope_proc::Proc;

use super::recognition;
use crate::console;
use crate::target::{self, Root};

const CORE_LIBRARY: &str = "System.Private.CoreLib";
/// For a process that has not loaded the task library yet.
const TIME_BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// What the search for the layout needs to know of a process.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub pid: Pid,
    pub root: &'a Arc<Root>,
    pub deployment: Deployment,
    pub major: u32,
    pub code: &'a CodeMap,
}

pub enum HeapSearch {
    Looking(Option<Instant>),
    Found(Box<HeapReader>),
    /// The program has ended. Its last samples are still joined.
    Retired(Box<HeapReader>),
    Refused,
}

impl HeapSearch {
    /// Looks if there is something to go by and it is time to, or keeps what it has found up to date.
    pub fn look(&mut self, subject: Subject<'_>, maps: &mut DotnetMaps) {
        let last = match self {
            Self::Looking(last) => last,
            Self::Found(reader) => return reader.follow_unloads(subject.code, maps),
            Self::Retired(_) | Self::Refused => return,
        };
        if !subject.code.has_rundown()
            || last.is_some_and(|last| last.elapsed() < TIME_BETWEEN_TRIES)
        {
            return;
        }
        *last = Some(Instant::now());
        match HeapReader::start(subject, maps) {
            Ok(Some(reader)) => *self = Self::Found(Box::new(reader)),
            Ok(None) => {}
            Err(error) => {
                // Of a process that has ended, nothing can be read.
                if !target::has_ended(subject.pid) {
                    console::warn(format_args!(
                        "process {} gets no async callers: {error:#}",
                        subject.pid
                    ));
                }
                *self = Self::Refused;
            }
        }
    }

    pub fn retire(&mut self, pid: Pid, maps: &mut DotnetMaps) {
        maps.forget(pid);
        if let Self::Found(reader) = std::mem::replace(self, Self::Refused) {
            *self = Self::Retired(reader);
        }
    }

    pub fn found(&mut self) -> Option<&mut HeapReader> {
        match self {
            Self::Found(reader) | Self::Retired(reader) => Some(reader),
            _ => None,
        }
    }
}

pub struct HeapReader {
    pid: Pid,
    runtime: Runtime,
    heap: Heap,
    files: ProcessFiles,
    epoch: Epoch,
    /// How many modules had been unloaded when the epoch began.
    unloads: u64,
}

pub struct ProcessFiles {
    /// It stays with one program, whatever becomes of the process id.
    memory: File,
    assemblies: RefCell<Symbols<Arc<Root>>>,
}

struct LiveTarget<'a>(&'a ProcessFiles, &'a CodeMap);

impl Target for LiveTarget<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.0.memory.read_exact_at(bytes, address).is_ok()
    }

    fn assembly(&self, module: ModuleId) -> Option<Arc<Assembly>> {
        self.0
            .assemblies
            .borrow_mut()
            .assembly(self.1.module(module)?)
    }
}

impl ProcessFiles {
    /// `None` if no event has told of CoreLib yet.
    pub fn open(subject: Subject<'_>) -> Result<Option<(Self, Runtime)>> {
        let Subject {
            pid, root, code, ..
        } = subject;
        ensure!(
            cfg!(target_arch = "x86_64"),
            "tasks are read from the heap on x86_64 only; on aarch64 they need .NET 11"
        );
        let is_core =
            |path: &str| path.trim_end_matches(".dll").rsplit('/').next() == Some(CORE_LIBRARY);
        let Some(core_library) = code.modules().find(|module| is_core(&module.path)) else {
            return Ok(None);
        };
        let runtime = Runtime {
            major: subject.major,
            globals: recognition::globals(pid, root, subject.deployment)
                .ok_or(LayoutError::Unknown("g_dacTable"))?,
            core_library: core_library.id,
        };
        let mut assemblies = Symbols::new(Arc::clone(root));
        if let Some(executable) = recognition::executable(pid) {
            assemblies = assemblies.with_executable(&executable);
        }
        let files = Self {
            memory: Proc(pid.0)
                .open("mem")
                .ok()
                .context(LayoutError::Unreadable)?,
            assemblies: RefCell::new(assemblies),
        };
        Ok(Some((files, runtime)))
    }

    pub fn target<'a>(&'a self, code: &'a CodeMap) -> impl Target + 'a {
        LiveTarget(self, code)
    }

    pub fn into_assemblies(self) -> Symbols<Arc<Root>> {
        self.assemblies.into_inner()
    }
}

impl HeapReader {
    /// `None` if it is too early.
    fn start(subject: Subject<'_>, maps: &mut DotnetMaps) -> Result<Option<Self>> {
        let Subject { pid, code, .. } = subject;
        let Some((files, runtime)) = ProcessFiles::open(subject)? else {
            return Ok(None);
        };
        let heap = match Heap::discover(&LiveTarget(&files, code), runtime) {
            Err(LayoutError::NotYet) => return Ok(None),
            found => found?,
        };
        let mut reader = Self {
            pid,
            epoch: maps.describe(pid, heap.layout().to_bytes())?,
            runtime,
            heap,
            files,
            unloads: code.module_unloads(),
        };
        reader.teach_first(code, maps);
        Ok(Some(reader))
    }

    /// After an unload, the address of a type can stand for another.
    fn follow_unloads(&mut self, code: &CodeMap, maps: &mut DotnetMaps) {
        if std::mem::replace(&mut self.unloads, code.module_unloads()) != self.unloads {
            self.heap.forget();
            // It cannot fail for a process that has an entry.
            self.epoch = maps
                .describe(self.pid, self.heap.layout().to_bytes())
                .unwrap_or(self.epoch);
            self.teach_first(code, maps);
        }
    }

    fn teach_first(&mut self, code: &CodeMap, maps: &mut DotnetMaps) {
        let lessons = self.heap.first_lessons(&LiveTarget(&self.files, code));
        self.teach(lessons, maps);
    }

    /// Tells the BPF program what it lacked at `sample`.
    pub fn learn_from(&mut self, sample: HeapSample<'_>, code: &CodeMap, maps: &mut DotnetMaps) {
        let lessons = self
            .heap
            .lessons(&LiveTarget(&self.files, code), code, sample);
        self.teach(lessons, maps);
    }

    fn teach(&self, lessons: Vec<Lesson>, maps: &mut DotnetMaps) {
        for lesson in lessons {
            match lesson {
                Lesson::Type(address, shape) => {
                    maps.teach_type(self.epoch, address, shape.to_bytes())
                }
                Lesson::Frame(address, hint) => maps.teach_frame(self.epoch, address, hint as u32),
            }
        }
    }

    /// All suspended tasks.
    pub fn parked(&self, code: &CodeMap, patience: Duration) -> Option<Parked> {
        let read = parked::read(&LiveTarget(&self.files, code), self.runtime, code, patience);
        let problem = match &read {
            Ok(parked) if parked.losses.is_incomplete => {
                "its heap changed faster than it could be read".into()
            }
            Ok(parked) if parked.losses.has_too_many => {
                "it has more tasks than fit in its share of the memory".into()
            }
            Ok(_) => return read.ok(),
            Err(error) => error.to_string(),
        };
        if !target::has_ended(self.pid) {
            console::warn(format_args!(
                "process {}: waits that lasted the whole recording may be missing: {problem}",
                self.pid
            ));
        }
        read.ok()
    }

    pub fn join(
        &mut self,
        sample: HeapSample<'_>,
        code: &CodeMap,
        maps: &mut DotnetMaps,
    ) -> Joined {
        self.teach(Heap::late_lessons(code, sample), maps);
        self.heap.join(&LiveTarget(&self.files, code), code, sample)
    }
}
