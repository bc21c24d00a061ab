//! Puts one sample under its async callers.

use awaitscope_stitch::{Context, LogicalStack, Step};

use super::boundary::{self, Boundary};
use super::catalog::Catalog;
use super::chain::Callers;
use super::evidence::Evidence;
use super::role::Role;
use super::running::{Picker, Running};
use super::types::WHEN_EACH;
use super::view::View;
use super::{Joined, Layout, LayoutError, Lesson, Place, Shortfall, Target, handlers};
use crate::code::{Code, CodeMap, ModuleId};

/// Common links of a chain that do not derive from `Task`.
const FIRST_TYPES: [&str; 6] = [
    "System.Action",
    "System.Threading.Tasks.AwaitTaskContinuation",
    "System.Threading.Tasks.SynchronizationContextAwaitTaskContinuation",
    "System.Threading.Tasks.TaskSchedulerAwaitTaskContinuation",
    "System.Threading.Tasks.ContinueWithTaskContinuation",
    WHEN_EACH,
];

/// Where to start looking in a process.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    /// Its major version.
    pub major: u32,
    /// The start of the runtime's mapped file, plus its [`globals_offset`](super::globals_offset).
    pub globals: u64,
    /// The module of `System.Private.CoreLib`.
    pub core_library: ModuleId,
}

/// A sample of a .NET process.
#[derive(Clone, Copy, Debug)]
pub struct HeapSample<'a> {
    /// When it was taken.
    pub time: u64,
    /// Addresses inside instructions, leaf first, as the sampler gave them: none added or removed
    /// but at the root end.
    pub frames: &'a [u64],
    /// For each frame, whether it is in an ELF file or the vDSO.
    pub native: &'a [bool],
    /// The walk reached the start of the thread.
    pub whole: bool,
    /// What the BPF program read, or nothing if it had no layout yet.
    pub evidence: &'a [u64],
}

/// Reads the samples of one process.
#[derive(Debug)]
pub struct Heap {
    catalog: Catalog,
}

/// What a sample's thread did.
enum Activity<'a> {
    Plain(Context),
    /// With the number of frames that belong to it.
    Async(Running<'a>, usize),
}

impl Heap {
    /// Finds the layout, and checks it.
    pub fn discover(target: &dyn Target, runtime: Runtime) -> Result<Self, LayoutError> {
        Catalog::discover(target, runtime).map(|catalog| Self { catalog })
    }

    /// The first checks of [`discover`](Self::discover), which need no events about the runtime.
    pub fn recognise(target: &dyn Target, major: u32, globals: u64) -> Result<(), LayoutError> {
        Catalog::collector(target, major, globals).map(drop)
    }

    /// What to give the BPF program, along with the [first lessons](Self::first_lessons).
    pub fn layout(&self) -> Layout {
        self.catalog.layout
    }

    /// The shapes that need not wait for a sample.
    pub fn first_lessons(&mut self, target: &dyn Target) -> Vec<Lesson> {
        let lesson = |name| {
            let handle = self.catalog.core_type(target, name)?;
            Some(Lesson::Type(
                handle.0,
                self.catalog.type_of(target, handle)?.shape,
            ))
        };
        FIRST_TYPES.into_iter().filter_map(lesson).collect()
    }

    /// What the BPF program lacked at `sample`. The sooner it has them, the fewer samples are cut, so
    /// this need not wait for the events about the sample's code.
    pub fn lessons(
        &mut self,
        target: &dyn Target,
        code: &CodeMap,
        sample: HeapSample<'_>,
    ) -> Vec<Lesson> {
        let evidence = Evidence::parse(sample.evidence);
        let mut lessons = Vec::new();
        for handle in evidence.new_types() {
            let found = self.catalog.type_of(target, handle);
            lessons.extend(found.map(|found| Lesson::Type(handle.0, found.shape)));
        }
        // The join needs handlers' places and state machines' prologs, and the process may have ended by then.
        let bodies = sample
            .frames
            .iter()
            .filter_map(|&at| code.at(at, sample.time));
        for body in bodies.filter(|body| body.size > 0) {
            self.catalog.handlers_start(target, body);
            if body.name == "MoveNext" {
                self.catalog.move_next(target, body);
            }
        }
        lessons.extend(hints(&evidence, code, sample, |code| code.size > 0));
        lessons
    }

    /// The rest, once `code` has all events up to the sample's time. Until then, ReadyToRun code can
    /// be taken for the method before it.
    pub fn late_lessons(code: &CodeMap, sample: HeapSample<'_>) -> Vec<Lesson> {
        hints(&Evidence::parse(sample.evidence), code, sample, |code| {
            code.size == 0
        })
        .collect()
    }

    /// Call this when a module is unloaded, and give the BPF program the layout anew: the addresses
    /// of its types can be used again.
    pub fn forget(&mut self) {
        self.catalog.forget();
    }

    /// The logical stack of `sample`. `code` should have all events up to the sample's time.
    pub fn join(&mut self, target: &dyn Target, code: &CodeMap, sample: HeapSample<'_>) -> Joined {
        let evidence = Evidence::parse(sample.evidence);
        let roles = roles(code, sample);
        let mut picker = Picker {
            view: View {
                catalog: &mut self.catalog,
                target,
                code,
                time: sample.time,
            },
            evidence: &evidence,
            roles: &roles,
            frames: sample.frames,
        };
        let calls = |frames: Vec<u64>| {
            (frames.into_iter().rev()).map(|address| Step::Call(Place::Code(address)))
        };
        let unjoined = |context, frames, shortfall| Joined {
            stack: LogicalStack {
                context,
                truncated: !sample.whole,
                steps: calls(frames).collect(),
            },
            shortfall,
        };
        let (running, kept) = match activity(&mut picker, !sample.evidence.is_empty()) {
            Ok(Activity::Async(running, kept)) => (running, kept),
            Ok(Activity::Plain(context)) => {
                let kept = match context {
                    Context::Dispatcher => boundary::innermost_chain(&roles),
                    _ => roles.len(),
                };
                let frames = handlers::fold(&mut picker.view, &sample.frames[..kept]);
                return unjoined(context, frames, None);
            }
            Err(shortfall) => {
                let context = Context::Lost(shortfall.loss());
                return unjoined(context, sample.frames.to_vec(), Some(shortfall));
            }
        };
        let kept = handlers::fold(&mut picker.view, &sample.frames[..kept]);
        let Callers { methods, shortfall } =
            Callers::of(&mut picker.view, running.candidate, running.link);
        let waiting = methods
            .into_iter()
            .rev()
            .map(|method| Step::Waiting(Place::Method(method)));
        let resumed = running
            .hidden
            .map(|method| Step::Resumed(Place::Method(method)));
        let stack = LogicalStack {
            context: Context::Joined {
                partial: shortfall.is_some(),
            },
            truncated: shortfall.is_some_and(Shortfall::truncates),
            steps: waiting.chain(resumed).chain(calls(kept)).collect(),
        };
        Joined { stack, shortfall }
    }
}

fn hints(
    evidence: &Evidence<'_>,
    code: &CodeMap,
    sample: HeapSample<'_>,
    is_wanted: fn(&Code) -> bool,
) -> impl Iterator<Item = Lesson> {
    evidence.unhinted.iter().filter_map(move |&frame| {
        let address = *sample.frames.get(frame)?;
        let code = code
            .at(address, sample.time)
            .filter(|code| is_wanted(code))?;
        Some(Lesson::Frame(address, Role::of(code).hint()))
    })
}

fn roles(code: &CodeMap, sample: HeapSample<'_>) -> Vec<Role> {
    let role = |(frame, &address)| match code.at(address, sample.time) {
        Some(code) => Role::of(code),
        None if sample.native.get(frame) == Some(&true) => Role::Native,
        None => Role::Unknown,
    };
    sample.frames.iter().enumerate().map(role).collect()
}

fn activity<'a>(
    picker: &mut Picker<'a, '_>,
    has_evidence: bool,
) -> Result<Activity<'a>, Shortfall> {
    let found = boundary::find(picker.roles);
    if found.past_unknown {
        return Err(Shortfall::UnknownCode);
    }
    let evidence = picker.evidence;
    // Any of these may be the resumed frame, and the boundary further out that of another chain.
    for &frame in &found.callbacks {
        if picker.roles[frame] != Role::Plumbing && !picker.boxes_in(frame)?.is_empty() {
            return Err(Shortfall::SeveralBoxes);
        }
    }
    let needs = |frame| match () {
        () if !has_evidence => Err(Shortfall::NoEvidence),
        () if evidence.moving => Err(Shortfall::Collecting),
        () if frame >= evidence.searched => Err(Shortfall::NotSearched),
        () => Ok(()),
    };
    Ok(match found.boundary {
        Boundary::None => Activity::Plain(Context::None),
        Boundary::Executor => Activity::Plain(Context::Dispatcher),
        Boundary::Machine { frame, hidden } => {
            // A frame is searched on its caller's hint.
            needs(frame + 1)?;
            match picker.machine(frame, hidden)? {
                Some(running) => Activity::Async(running, frame + 1),
                None => Activity::Plain(Context::Dispatcher),
            }
        }
        Boundary::Delegate { frame, kept } => {
            needs(frame)?;
            Activity::Async(picker.delegate(frame)?, kept)
        }
        Boundary::Worker { frame } => {
            needs(frame)?;
            Activity::Async(picker.parallel_loop(frame)?, frame)
        }
        Boundary::Runtime { frame, kept } => {
            needs(frame)?;
            Activity::Async(picker.runtime_task(frame, kept)?, kept)
        }
    })
}
