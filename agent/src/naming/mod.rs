//! Names joined stacks and adds them to the profile, on a thread of its own: reading DWARF can
//! take seconds, and lanes must be emptied meanwhile.

mod generated;
mod managed;
mod module_file;
mod namer;
mod slots;
pub mod unnamed;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use awaitscope_stitch::LogicalStack;
use awaitscope_symbolizer::{DebugSearch, FileOffset};

pub use self::managed::{LoadedModule, Managed, RuntimeId};
pub use self::module_file::ModuleFile;
use self::namer::Namer;
use crate::cli::View;
use crate::jit::Sampled;
use crate::profile::{Frame, ProcessLabel, Profile};
use crate::spent::{Scale, Spent};
use crate::target::Root;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

/// Code, in terms that outlast the process and its mappings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    InFile(ModuleId, FileOffset),
    /// An address in memory that has no file.
    Anonymous(u64),
    /// One of the jumps and helpers that .NET makes, and sends no event for.
    Stub,
    Kernel(u64),
    /// The runtime's places are numbered in the order of their messages.
    Managed(RuntimeId, u32),
    /// A frame that the app has named itself. They are numbered in the order of their messages.
    Told(u32),
}

pub struct JoinedSample {
    pub process: ProcessLabel,
    pub stack: LogicalStack<Place>,
    pub spent: Spent,
    /// Stands in for the user stack of a thread that has none.
    pub without_stack: Option<&'static str>,
    /// Leaf first.
    pub kernel: Vec<u64>,
    /// Set if the process generates code and is not .NET's.
    pub jit: Option<Sampled>,
}

impl JoinedSample {
    /// Of a task that is on no thread.
    pub fn suspended(process: ProcessLabel, stack: LogicalStack<Place>, spent: Spent) -> Self {
        Self {
            process,
            stack,
            spent,
            without_stack: None,
            kernel: Vec::new(),
            jit: None,
        }
    }
}

pub enum Message {
    /// Comes before the first sample in the module.
    Module(ModuleId, ModuleFile),
    /// Comes after the last.
    ModuleGone(ModuleId),
    /// With the process's root and its executable. Comes before its places.
    Runtime(RuntimeId, Arc<Root>, Option<PathBuf>),
    /// Comes before the first sample that has it.
    Managed(RuntimeId, Managed),
    /// Comes after the last.
    RuntimeGone(RuntimeId),
    /// The mount namespace of a process, to be closed. Comes after the process's last sample.
    MountsGone(Arc<File>),
    /// Comes before the first sample that has it.
    Told(Frame),
    /// A line for the profile's metadata.
    Note(String),
    Sample(JoinedSample),
}

pub struct Naming {
    work: Sender<Vec<Message>>,
    thread: JoinHandle<Profile>,
}

impl Naming {
    pub fn start(view: View, scale: Scale, search: DebugSearch) -> Result<Self> {
        let (work, batches) = channel::<Vec<Message>>();
        let thread = std::thread::Builder::new()
            .name("naming".into())
            .spawn(move || {
                let mut namer = Namer::new(view, scale, search);
                for batch in batches {
                    let frees = batch.iter().any(|it| matches!(it, Message::ModuleGone(_)));
                    batch.into_iter().for_each(|message| namer.take(message));
                    if frees {
                        give_back_free_memory();
                    }
                }
                namer.into_profile()
            });
        let thread = thread.context("cannot start a thread; raise the limit on processes")?;
        Ok(Self { work, thread })
    }

    pub fn send(&self, batch: Vec<Message>) {
        if !batch.is_empty() {
            // If the thread has died, `finish` says so.
            let _ = self.work.send(batch);
        }
    }

    /// Waits for all that was sent.
    pub fn finish(self) -> Result<Profile> {
        drop(self.work);
        let profile = self.thread.join();
        profile.map_err(|_| anyhow!("naming the frames failed; please report the message above"))
    }
}

/// glibc keeps freed pages that lie between used ones, so a burst of programs would stay resident.
fn give_back_free_memory() {
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
