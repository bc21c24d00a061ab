//! Numbers one runtime's places in managed code, and tells the naming thread of each once.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use awaitscope_dotnet::allowance;
use awaitscope_dotnet::assembly::MethodToken;
use awaitscope_dotnet::async_profiler::{Frame, Position};
use awaitscope_dotnet::code::{Code, CodeMap};
use awaitscope_dotnet::heap::AsyncMethod;
use awaitscope_dotnet::ipc::GcMode;
use awaitscope_ebpf::Pid;
use rustc_hash::FxHashMap;

use super::recognition;
use crate::naming::{LoadedModule, Managed, Message, Place, RuntimeId};
use crate::target::Root;

/// Few real methods have names this long.
const LONG_NAME_BYTES: usize = 2048;
/// An app that keeps making code has new places for ever.
const MOST_PLACES: usize = 1 << 17;
/// With what the naming thread keeps of it.
const BYTES_PER_PLACE: usize = 400;

pub struct Places {
    runtime: RuntimeId,
    numbers: FxHashMap<Managed, u32>,
    bytes_of_long_names: usize,
    /// To be sent before the samples that have the places.
    pub news: Vec<Message>,
}

impl Places {
    pub fn new(pid: Pid, root: &Arc<Root>) -> Self {
        Self::with(root, recognition::executable(pid))
    }

    pub fn of_recording(root: &Arc<Root>) -> Self {
        Self::with(root, None)
    }

    fn with(root: &Arc<Root>, executable: Option<PathBuf>) -> Self {
        static RUNTIMES: AtomicU32 = AtomicU32::new(0);
        let runtime = RuntimeId(RUNTIMES.fetch_add(1, Ordering::Relaxed));
        Self {
            runtime,
            numbers: FxHashMap::default(),
            bytes_of_long_names: 0,
            news: vec![Message::Runtime(runtime, Arc::clone(root), executable)],
        }
    }

    pub fn of(&mut self, managed: Managed) -> Place {
        let next = self.numbers.len() as u32;
        let number = self.numbers.entry(managed).or_insert_with_key(|managed| {
            self.bytes_of_long_names += name_bytes(managed).saturating_sub(LONG_NAME_BYTES);
            self.news
                .push(Message::Managed(self.runtime, managed.clone()));
            next
        });
        Place::Managed(self.runtime, *number)
    }

    /// Whether it is time to say [farewell](Self::farewell), and to begin with new ones.
    pub fn are_many(&self) -> bool {
        self.numbers.len() > allowance::items(MOST_PLACES, BYTES_PER_PLACE)
    }

    /// A place keeps its code, also once the map has forgotten that.
    pub fn bytes_of_long_names(&self) -> usize {
        self.bytes_of_long_names
    }

    /// The place of `address`, where the process had `mapped` and the events tell of `code`.
    pub fn sampled(&mut self, address: u64, code: Option<&Arc<Code>>, mapped: Place) -> Place {
        match (code.cloned(), mapped) {
            (None, _) => mapped,
            (Some(code), Place::InFile(file, offset)) => {
                self.of(Managed::Precompiled(code, file, offset))
            }
            (Some(code), _) => self.of(Managed::Code(code, address)),
        }
    }

    /// The same for a frame of a stack that was joined by records.
    pub fn recorded(&mut self, frame: Frame, mapped: Place) -> Place {
        match (&frame.code, frame.position) {
            (None, _) | (_, Position::Address) => {
                self.sampled(frame.address, frame.code.as_ref(), mapped)
            }
            _ => self.of(Managed::Recorded(frame)),
        }
    }

    /// A method that was found on the heap.
    pub fn method(&mut self, method: AsyncMethod, code: &CodeMap) -> Place {
        let module = code.module(method.module).expect("its assembly was opened");
        let module = LoadedModule(Arc::clone(module));
        self.of(Managed::Method(
            module,
            MethodToken(method.token),
            method.state,
        ))
    }

    /// Adds the runtime's version and collector to the profile's metadata, if events have told them.
    /// They give the collector that was asked for, and one CPU has no server GC; so `seen` goes first.
    pub fn describe(&mut self, process: u32, code: &CodeMap, seen: Option<GcMode>) {
        self.news.extend(code.runtime().cloned().map(|mut runtime| {
            if let Some(seen) = seen {
                runtime.server_gc = seen != GcMode::Workstation;
            }
            let ([major, minor, patch], gc) = (runtime.version, runtime.gc_mode());
            Message::Note(format!(
                "process {process}: .NET {major}.{minor}.{patch}, GC {gc}"
            ))
        }));
    }

    /// To be sent after the last sample.
    pub fn farewell(&self) -> Message {
        Message::RuntimeGone(self.runtime)
    }
}

fn name_bytes(managed: &Managed) -> usize {
    let code = match managed {
        Managed::Code(code, _) | Managed::Precompiled(code, ..) => Some(code),
        Managed::Recorded(frame) => frame.code.as_ref(),
        Managed::Method(..) => None,
    };
    code.map_or(0, |it| {
        it.type_name.len() + it.name.len() + it.signature.len()
    })
}
