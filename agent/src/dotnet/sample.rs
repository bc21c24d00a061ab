//! A sample of a .NET process, between its arrival and its join.

use awaitscope_dotnet::async_profiler;
use awaitscope_dotnet::code::{Code, CodeMap};
use awaitscope_dotnet::heap::{self, HeapSample};
use awaitscope_ebpf::{AbsenceId, End, Evidence, Sample};
use awaitscope_stitch::{Context, LogicalStack, Physical};

use super::places::Places;
use crate::naming::Place;
use crate::profile::ProcessLabel;
use crate::spent::Spent;

/// A sample, with what was mapped at its frames when it was taken.
pub struct Waiting {
    pub process: ProcessLabel,
    pub sample: Sample,
    /// By our clock, whereas the sample gets its process's.
    pub taken: u64,
    /// By frame.
    pub places: Vec<Place>,
    /// By frame: it is in an ELF file or the vDSO.
    pub native: Vec<bool>,
}

/// A sample that is ready to be counted and named.
#[derive(Clone)]
pub struct Done {
    pub process: ProcessLabel,
    /// 0 for a suspended task.
    pub thread: u32,
    pub time: u64,
    pub stack: LogicalStack<Place>,
    /// The thread's own stack, if the join has found async callers.
    pub physical: Option<LogicalStack<Place>>,
    pub spent: Spent,
    pub kernel: Vec<u64>,
    pub end: End,
    /// Why its context is lost or its callers are cut short, if the stack does not say.
    pub reason: Option<&'static str>,
    /// Set for a sample of a thread that was off the CPU. Its `spent` is not known yet.
    pub absence: Option<Away>,
}

#[derive(Clone, Copy)]
pub struct Away {
    pub id: AbsenceId,
    /// The thread is in async code, even if the join has found none.
    pub seems_async: bool,
}

impl Waiting {
    /// Roughly, in words.
    pub fn size(&self) -> usize {
        let Sample { user, kernel, .. } = &self.sample;
        32 + 5 * user.len() + kernel.len() + self.for_heap().evidence.len()
    }

    pub fn for_heap(&self) -> HeapSample<'_> {
        HeapSample {
            time: self.sample.time,
            frames: &self.sample.user,
            native: &self.native,
            whole: self.sample.end.is_whole(),
            evidence: match &self.sample.evidence {
                Evidence::Heap(words) => words,
                _ => &[],
            },
        }
    }

    pub fn for_records(self) -> async_profiler::Sample<Self> {
        async_profiler::Sample {
            thread: self.sample.own_thread.into(),
            time: self.sample.time,
            frames: self.sample.user.clone(),
            whole: self.sample.end.is_whole(),
            tag: self,
        }
    }

    pub fn unjoined(self, code: &CodeMap, places: &mut Places) -> Done {
        let stack = self.physical(code, places);
        let resumes = |&address: &u64| {
            code.at(address, self.sample.time)
                .is_some_and(|it| runs_task(it))
        };
        let seems_async = self.sample.absence.is_some() && self.sample.user.iter().any(resumes);
        let mut done = self.done(stack, None, code, places);
        done.absence = done.absence.map(|away| Away {
            seems_async,
            ..away
        });
        done
    }

    pub fn joined_by_heap(self, joined: heap::Joined, code: &CodeMap, places: &mut Places) -> Done {
        let stack = joined.stack.map(|place| match place {
            heap::Place::Code(address) => self.place(address, code, places),
            heap::Place::Method(method) => places.method(method, code),
        });
        self.done(
            stack,
            joined.shortfall.map(heap::Shortfall::name),
            code,
            places,
        )
    }

    pub fn joined_by_records(
        joined: async_profiler::Joined<Self>,
        code: &CodeMap,
        places: &mut Places,
    ) -> Done {
        let async_profiler::Joined { tag, stack, reason } = joined;
        let stack = stack.map(|frame| {
            let mapped = tag.mapped(frame.address);
            places.recorded(frame, mapped)
        });
        tag.done(
            stack,
            reason.map(async_profiler::Reason::name),
            code,
            places,
        )
    }

    fn physical(&self, code: &CodeMap, places: &mut Places) -> LogicalStack<Place> {
        let physical = Physical {
            frames: &self.sample.user,
            whole: self.sample.end.is_whole(),
            guessed: self.sample.guessed,
        };
        (physical.unjoined(Context::None)).map(|address| self.place(address, code, places))
    }

    fn mapped(&self, address: u64) -> Place {
        let frame = self
            .sample
            .user
            .iter()
            .position(|&sampled| sampled == address);
        match frame {
            Some(0) if self.sample.in_stub => Place::Stub,
            Some(frame) => self.places[frame],
            None => Place::Anonymous(address),
        }
    }

    fn place(&self, address: u64, code: &CodeMap, places: &mut Places) -> Place {
        places.sampled(
            address,
            code.at(address, self.sample.time),
            self.mapped(address),
        )
    }

    fn done(
        self,
        stack: LogicalStack<Place>,
        reason: Option<&'static str>,
        code: &CodeMap,
        places: &mut Places,
    ) -> Done {
        let is_joined = matches!(stack.context, Context::Joined { .. });
        Done {
            physical: is_joined.then(|| self.physical(code, places)),
            process: self.process,
            thread: self.sample.thread.0,
            time: self.taken,
            stack,
            spent: Spent::Cpu,
            kernel: self.sample.kernel,
            end: self.sample.end,
            reason,
            absence: self.sample.absence.map(|absence| Away {
                id: absence.id,
                seems_async: false,
            }),
        }
    }
}

/// Whether `code` resumes an async method or runs a task's delegate. For where there is no join.
pub fn runs_task(code: &Code) -> bool {
    let of_tasks = |prefix| code.type_name.starts_with(prefix);
    of_tasks("System.Runtime.CompilerServices.") && code.type_name.contains("StateMachineBox`1")
        || of_tasks("System.Threading.Tasks.Task") && code.name == "ExecuteWithThreadLocal"
        || code.name.starts_with("IL_STUB_AsyncResume")
}
