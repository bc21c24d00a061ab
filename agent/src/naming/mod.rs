//! Names joined stacks and adds them to the profile, on a thread of its own: reading DWARF can
//! take seconds, and lanes must be emptied meanwhile.

mod backlog;
mod follower;
mod generated;
mod kernel;
mod managed;
mod module_file;
mod namer;
mod repeats;
mod slots;
mod stacks;
mod thrift;
pub mod unnamed;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use awaitscope_stitch::{LogicalStack, Step};
use awaitscope_symbolizer::{DebugSearch, FileOffset};

pub use self::backlog::Backlog;
pub use self::follower::{Follower, News, Progress};
pub use self::managed::{LoadedModule, Managed, RuntimeId};
pub use self::module_file::ModuleFile;
use self::namer::Namer;
use crate::allocator::give_back_free_memory;
use crate::jit::Sampled;
use crate::profile::{Activity, Frame, ProcessLabel, Profile, Sample, StackId, Thread};
use crate::spent::Spent;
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
    pub thread: Thread,
    /// By the clock of [`Message::Began`].
    pub time: u64,
    pub stack: LogicalStack<Place>,
    /// The thread's own stack. It is needed only if the join has found async callers.
    pub physical: Option<LogicalStack<Place>>,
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
    pub fn suspended(
        process: ProcessLabel,
        time: u64,
        stack: LogicalStack<Place>,
        spent: Spent,
    ) -> Self {
        Self {
            thread: Thread::none(process),
            time,
            stack,
            physical: None,
            spent,
            without_stack: None,
            kernel: Vec::new(),
            jit: None,
        }
    }

    /// As a profile takes it, once its stacks are named.
    fn measured(
        &self,
        (activity, weight): (Activity, u64),
        (logical, physical): (StackId, StackId),
    ) -> Sample<&Thread> {
        Sample {
            time: self.time,
            thread: &self.thread,
            activity,
            logical,
            physical,
            weight,
        }
    }
}

/// What the two stacks of a sample take on the heap.
fn step_bytes(stack: &LogicalStack<Place>, physical: Option<&LogicalStack<Place>>) -> usize {
    let steps = stack.steps.capacity() + physical.map_or(0, |it| it.steps.capacity());
    steps * size_of::<Step<Place>>()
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
    /// The time of day and the samples' clock at the start. Comes before the first sample.
    Began(SystemTime, u64),
    Sample(JoinedSample),
    /// Time to tell the follower.
    Progress(Box<Progress>),
    /// Names the samples that wait for a JIT with what is known by now.
    Settle,
    /// The follower has all so far, and needs none of it again. Comes after `Settle` and `Progress`.
    Renew,
}

pub struct Naming {
    /// Each batch with its part of the backlog.
    work: Sender<(Vec<Message>, usize)>,
    backlog: Backlog,
    thread: JoinHandle<Profile>,
}

impl Naming {
    /// Adds to `profile`.
    pub fn start(
        profile: Profile,
        search: DebugSearch,
        follower: Option<Box<dyn Follower>>,
    ) -> Result<Self> {
        let (work, batches) = channel::<(Vec<Message>, usize)>();
        let backlog = Backlog::default();
        let unnamed = backlog.clone();
        let thread = std::thread::Builder::new()
            .name("naming".into())
            .spawn(move || {
                let mut namer = Namer::new(profile, search, follower);
                for (batch, bytes) in batches {
                    let frees = (batch.iter()).any(|it| {
                        matches!(
                            it,
                            Message::ModuleGone(_) | Message::RuntimeGone(_) | Message::Renew
                        )
                    });
                    batch.into_iter().for_each(|message| namer.take(message));
                    unnamed.remove(bytes);
                    namer.rest_if_due();
                    if frees {
                        give_back_free_memory();
                    }
                }
                namer.into_profile()
            });
        let thread = thread.context("cannot start a thread; raise the limit on processes")?;
        Ok(Self {
            work,
            backlog,
            thread,
        })
    }

    pub fn send(&self, batch: Vec<Message>) {
        if !batch.is_empty() {
            let bytes = self.backlog.add(&batch);
            // If the thread has died, `finish` says so.
            let _ = self.work.send((batch, bytes));
        }
    }

    /// For a sender that cannot wait, and drops what does not fit.
    pub fn backlog(&self) -> Backlog {
        self.backlog.clone()
    }

    /// For one that can.
    pub fn wait_for_room(&self) {
        while self.backlog.is_full() && !self.has_ended() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Only a panic ends it before [`finish`](Self::finish).
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for all that was sent.
    pub fn finish(self) -> Result<Profile> {
        drop(self.work);
        let profile = self.thread.join();
        profile.map_err(|_| anyhow!("naming the frames failed; please report the message above"))
    }
}
