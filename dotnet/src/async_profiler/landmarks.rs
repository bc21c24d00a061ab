//! Finds the runtime's dispatchers, wrappers and boxes in a physical stack.

use std::ops::RangeInclusive;

use awaitscope_stitch::{Context, LogicalStack, Step};

use super::Frame;
use super::record::WRAPPERS;
use crate::code::{Code, CodeMap};

const NAMESPACE: &str = "System.Runtime.CompilerServices.";
/// A wrapper is one call. The JIT puts them this far apart, at least.
const WRAPPER_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Landmark {
    Wrapper(u8),
    /// Between a wrapper and the method.
    ResumeStub,
    /// The loop of runtime async. It is still there after its context has ended.
    Loop,
    StateMachineDispatcher,
    /// Calls a state machine's `MoveNext`.
    Box,
    /// Restores the execution context, in a box as elsewhere.
    Glue,
    /// Hands a finished state machine's result to its caller.
    Finish,
    Other,
}

/// A type's name without its arguments.
pub fn bare(type_name: &str) -> &str {
    type_name.split('[').next().unwrap_or_default()
}

fn landmark_of(code: &Code) -> Landmark {
    let name = code.name.as_str();
    if name.starts_with("IL_STUB_AsyncResume") {
        return Landmark::ResumeStub;
    }
    if code.type_name == "System.Threading.ExecutionContext" && name.starts_with("Run") {
        return Landmark::Glue;
    }
    let Some(owner) = code.type_name.strip_prefix(NAMESPACE).map(bare) else {
        return Landmark::Other;
    };
    let slot = name.strip_prefix("Continuation_Wrapper_");
    if let Some(slot) = slot.and_then(|slot| slot.parse::<u8>().ok()) {
        return Landmark::Wrapper(slot % WRAPPERS as u8);
    }
    match name {
        "DispatchContinuations" | "InstrumentedDispatchContinuations" => Landmark::Loop,
        "MoveNextAsDispatcher" => Landmark::StateMachineDispatcher,
        "MoveNext" if owner == "AsyncStateMachineDispatcher" => Landmark::StateMachineDispatcher,
        "MoveNext" | "InstrumentedMoveNext" | "ExecutionContextCallback"
            if owner.ends_with("StateMachineBox`1") =>
        {
            Landmark::Box
        }
        "SetResult" | "SetExistingTaskResult" | "SetException"
            if owner.contains("MethodBuilder") =>
        {
            Landmark::Finish
        }
        _ => Landmark::Other,
    }
}

fn landmark(frame: &Frame, wrappers: &[u64]) -> Landmark {
    let published = wrappers.iter().rposition(|&entry| match &frame.code {
        Some(code) => code.start == entry,
        None => frame.address.wrapping_sub(entry) < WRAPPER_BYTES,
    });
    match (published, &frame.code) {
        (Some(slot), _) => Landmark::Wrapper(slot as u8),
        (None, Some(code)) => landmark_of(code),
        (None, None) => Landmark::Other,
    }
}

/// A run of a state machine, by the indexes of its frames.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The innermost frame of its box.
    pub holder: usize,
    /// Where its calls start.
    pub calls: usize,
}

/// What the leaf of a stack runs under.
#[derive(Debug)]
pub enum Boundary {
    /// No async code, as far as the stack goes.
    None,
    /// A dispatcher, which runs no method.
    Dispatcher,
    /// Async code that began before the records did.
    Unrecorded,
    /// A runtime-async method, whose calls start at `calls`.
    Wrapper { slot: u8, calls: usize },
    /// State machines, outermost first. Each runs the next as it finishes, and stays on the stack.
    Boxes { runs: Vec<Run>, all: bool },
}

/// A sample's stack, root first.
#[derive(Debug)]
pub struct Survey {
    pub frames: Vec<Frame>,
    pub whole: bool,
    /// The frames whose callers the walk has missed.
    pub orphans: Vec<usize>,
    landmarks: Vec<Landmark>,
}

impl Survey {
    pub fn new(leaf_first: &[u64], whole: bool, time: u64, code: &CodeMap, table: &[u64]) -> Self {
        let mut addresses = leaf_first.to_vec();
        let orphans = code.repair(&mut addresses, time);
        let frames = addresses.iter().rev();
        let frames: Vec<_> = frames.map(|&it| Frame::at(it, time, code)).collect();
        Self {
            whole,
            orphans: orphans.iter().map(|at| frames.len() - 1 - at).collect(),
            landmarks: frames.iter().map(|it| landmark(it, table)).collect(),
            frames,
        }
    }

    pub fn unjoined(self, context: Context) -> LogicalStack<Frame> {
        LogicalStack {
            context,
            truncated: !self.whole,
            steps: self.frames.into_iter().map(Step::Call).collect(),
        }
    }

    pub fn boundary(&self) -> Boundary {
        use Landmark::{Loop, ResumeStub, StateMachineDispatcher, Wrapper};
        let is_boundary = |it: &Landmark| matches!(it, Wrapper(_) | Loop | StateMachineDispatcher);
        let at = self.landmarks.iter().rposition(is_boundary);
        let inside = at.map_or(0, |at| at + 1);
        let runs = self.runs(inside);
        let stub = self.landmarks[inside..]
            .iter()
            .rposition(|it| *it == ResumeStub);
        match (at.map(|at| self.landmarks[at]), stub) {
            (Some(Wrapper(slot)), None | Some(0)) if runs.is_empty() => Boundary::Wrapper {
                slot,
                calls: inside + usize::from(stub.is_some()),
            },
            // The walk misses the wrapper when the stub has not made its frame yet.
            (Some(Loop), Some(0)) if inside + 1 == self.frames.len() => Boundary::Dispatcher,
            (_, Some(_)) => Boundary::Unrecorded,
            (Some(StateMachineDispatcher), _) if runs.is_empty() => Boundary::Dispatcher,
            (Some(StateMachineDispatcher), _) => Boundary::Boxes { runs, all: true },
            (None, _) if !self.whole && !runs.is_empty() => Boundary::Boxes { runs, all: false },
            _ if runs.iter().all(|run| self.is_on_its_way(*run)) => match at {
                Some(_) if self.frames[inside..].iter().all(is_framework) => Boundary::Dispatcher,
                _ => Boundary::None,
            },
            _ => Boundary::Unrecorded,
        }
    }

    fn runs(&self, start: usize) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for (index, landmark) in self.landmarks.iter().enumerate().skip(start) {
            let open = runs.last_mut().filter(|run| run.calls == index);
            let run = Run {
                holder: index,
                calls: index + 1,
            };
            match (landmark, open) {
                (Landmark::Box, Some(open)) => *open = run,
                (Landmark::Box, None) => runs.push(run),
                (Landmark::Glue, Some(open)) => open.calls += 1,
                _ => {}
            }
        }
        runs
    }

    /// Whether the box of `run` has not come to its state machine, or to its dispatcher.
    fn is_on_its_way(&self, run: Run) -> bool {
        let calls = &self.frames[run.calls..];
        calls.iter().all(|it| is_framework(it) && !is_machine(it))
    }

    /// Whether `run` is in its state machine, and that is not handing over its result.
    pub fn is_in_method(&self, run: Run) -> bool {
        let entered = self.frames.get(run.calls).is_some_and(is_machine);
        let mut nearest = self.landmarks[run.calls..].iter().take(2);
        (entered || self.orphans.contains(&run.calls)) && nearest.all(|it| *it != Landmark::Finish)
    }

    /// How many dispatchers the records can have open.
    pub fn depths(&self) -> RangeInclusive<usize> {
        let (mut sure, mut unsure) = (0, 0);
        for (index, landmark) in self.landmarks.iter().enumerate() {
            match (landmark, self.landmarks.get(index + 1)) {
                (Landmark::Wrapper(_) | Landmark::StateMachineDispatcher, _) => sure += 1,
                // A loop that began before the records runs its methods without wrappers.
                (Landmark::Loop, Some(Landmark::ResumeStub)) => unsure += 1,
                _ => {}
            }
        }
        let most = if self.whole {
            sure + unsure
        } else {
            usize::MAX
        };
        sure..=most
    }
}

fn is_framework(frame: &Frame) -> bool {
    let code = frame.code.as_ref();
    code.is_none_or(|code| code.type_name.starts_with("System."))
}

fn is_machine(frame: &Frame) -> bool {
    frame.code.as_ref().is_some_and(|it| it.name == "MoveNext")
}
