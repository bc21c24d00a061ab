//! Puts one sample under the waiters of the task that it ran.

use awaitscope_stitch::{Context, LogicalStack, Loss, Step};

use super::history::{History, TaskIndex, Wait};
use super::origin::{Method, is_of_task};
use crate::async_profiler::Frame;
use crate::code::CodeMap;
use crate::heap::{Boundary, Role, find_boundary, innermost_chain};
use crate::task_events::event::Operation;

/// Damaged events can make a circle.
const MAX_CHAIN: usize = 1024;

/// A sampled user stack.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// Its thread, as the target sees it.
    pub thread: u64,
    /// By the target's clock.
    pub time: u64,
    /// Leaf first, and inside instructions.
    pub frames: &'a [u64],
    /// For each frame, whether it is in a mapped file.
    pub in_file: &'a [bool],
    /// The walk reached the start of the thread.
    pub whole: bool,
}

/// A sample after its join.
#[derive(Clone, Debug)]
pub struct Joined {
    /// Unless its context is `Joined`, this is the physical stack.
    pub stack: LogicalStack<Frame>,
    /// Why its context is lost, or its callers end early.
    pub reason: Option<Reason>,
}

/// Why a sample lacks some or all of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its task was resumed before the events began, or it was taken after they ended.
    NotRecorded,
    /// The runtime dropped events then, or since its callers began to wait.
    EventsDropped,
    /// No event has told of a frame's code, so it may be one that resumes another chain.
    UnknownCode,
    /// The resumed frame is not that of the task which the events have running.
    TaskMismatch,
    /// No event has told which method a task is.
    UnknownTask,
    /// It ran a callback, or a pooled or runtime-async method. Those send no events.
    NoTask,
    /// The chain has more than 1,024 tasks.
    TooLong,
    /// The waiter is a callback or a pooled method, or there are several, or it waits since before the events.
    UnknownWaiter,
}

impl Reason {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotRecorded => "not_recorded",
            Self::EventsDropped => "events_dropped",
            Self::UnknownCode => "unknown_code",
            Self::TaskMismatch => "task_mismatch",
            Self::UnknownTask => "unknown_task",
            Self::NoTask => "no_task",
            Self::TooLong => "chain_too_long",
            Self::UnknownWaiter => "unknown_waiter",
        }
    }
}

enum Activity {
    Plain(Context),
    Async {
        /// `None` if it has none yet.
        task: Option<TaskIndex>,
        /// How many frames belong to it.
        kept: usize,
        /// The walk has stepped over its method.
        is_hidden: bool,
    },
}

impl History {
    /// The logical stack of `sample`.
    pub fn join(&mut self, sample: Sample<'_>, code: &CodeMap) -> Joined {
        let frames: Vec<_> = (sample.frames.iter())
            .map(|&it| Frame::at(it, sample.time, code))
            .collect();
        let role = |(index, frame): (usize, &Frame)| match &frame.code {
            Some(code) => self.roles.of(code),
            None if sample.in_file.get(index) == Some(&true) => Role::Native,
            None => Role::Unknown,
        };
        let roles: Vec<_> = frames.iter().enumerate().map(role).collect();
        let unjoined = |context, count: usize, reason| Joined {
            stack: LogicalStack {
                context,
                truncated: !sample.whole,
                steps: frames[..count]
                    .iter()
                    .rev()
                    .cloned()
                    .map(Step::Call)
                    .collect(),
            },
            reason,
        };
        let (task, kept, is_hidden) = match self.activity(sample, &frames, &roles) {
            Ok(Activity::Async {
                task,
                kept,
                is_hidden,
            }) => (task, kept, is_hidden),
            Ok(Activity::Plain(Context::Dispatcher)) => {
                return unjoined(Context::Dispatcher, innermost_chain(&roles), None);
            }
            Ok(Activity::Plain(context)) => return unjoined(context, frames.len(), None),
            Err(reason) => {
                return unjoined(Context::Lost(Loss::NoRecords), frames.len(), Some(reason));
            }
        };
        let mut steps = Vec::new();
        let reason = task.map_or(Some(Reason::UnknownWaiter), |task| {
            steps.extend(
                is_hidden
                    .then(|| self.method_frame(task, code))
                    .flatten()
                    .map(Step::Resumed),
            );
            self.add_waiters(task, sample.time, code, &mut steps).err()
        });
        steps.reverse();
        steps.extend(
            fold_handlers(&frames[..kept], &roles)
                .into_iter()
                .rev()
                .map(Step::Call),
        );
        let stack = LogicalStack {
            context: Context::Joined {
                partial: reason.is_some(),
            },
            truncated: reason.is_some_and(|it| it != Reason::UnknownWaiter),
            steps,
        };
        Joined { stack, reason }
    }

    fn activity(
        &self,
        sample: Sample<'_>,
        frames: &[Frame],
        roles: &[Role],
    ) -> Result<Activity, Reason> {
        let found = find_boundary(roles);
        if found.past_unknown {
            return Err(Reason::UnknownCode);
        }
        // A delegate that runs inside a blocking wait is a plain call on the stack, and has a scope.
        let running = |frame: usize| {
            let inlined = roles[..frame]
                .iter()
                .filter(|&&it| it == Role::Delegate)
                .count();
            let scope = self.scopes_at(sample.thread, sample.time)?.nth(inlined);
            let scope = scope.ok_or(Reason::NotRecorded)?;
            (!scope.notifies)
                .then_some(scope.task)
                .ok_or(Reason::TaskMismatch)
        };
        let joined = |task, kept, is_hidden| {
            Ok(Activity::Async {
                task,
                kept,
                is_hidden,
            })
        };
        // Where its box is inlined, a resumed method that the walk has stepped over looks like a callback.
        let may_hide_method = found
            .callbacks
            .iter()
            .any(|&it| roles[it] != Role::Plumbing);
        let dispatcher = roles
            .iter()
            .position(|&it| it == Role::Dispatcher)
            .unwrap_or(roles.len());
        let is_resumer = |role: &Role| {
            matches!(
                role,
                Role::Box | Role::BoxCallback | Role::Delegate | Role::MoveNext
            )
        };
        match found.boundary {
            // The task that is further out did not call this.
            Boundary::None if roles[dispatcher..].iter().any(is_resumer) => Err(Reason::NoTask),
            // The walk has ended early, or has missed the resumed method.
            Boundary::None if running(dispatcher).is_ok() => Err(Reason::TaskMismatch),
            Boundary::None => Ok(Activity::Plain(Context::None)),
            Boundary::Executor => Ok(Activity::Plain(Context::Dispatcher)),
            _ if may_hide_method => Err(Reason::NoTask),
            Boundary::Machine { frame, hidden } => {
                let mut outer = (frame + 1..roles.len()).filter(|&it| roles[it] != Role::Context);
                let in_box = outer
                    .next()
                    .filter(|&it| matches!(roles[it], Role::Box | Role::BoxCallback));
                if in_box
                    .and_then(|it| frames[it].code.as_deref())
                    .is_some_and(|it| !is_of_task(it))
                {
                    return Err(Reason::NoTask);
                }
                // The box itself calls nothing but the writer of its events.
                if hidden && roles[frame + 1] == Role::Box {
                    return Ok(Activity::Plain(Context::Dispatcher));
                }
                let task = running(frame)?;
                let Some(method) = self.tasks[task].method else {
                    // A loop from before the events may send none that has a stack.
                    let is_alone = !hidden && self.tasks[task].waits.is_empty();
                    return match is_alone {
                        true => joined(Some(task), frame + 1, false),
                        false => Err(Reason::UnknownTask),
                    };
                };
                if !hidden && frames[frame].code.as_deref().map(Method::of) != Some(method) {
                    return Err(Reason::TaskMismatch);
                }
                joined(Some(task), frame + 1, hidden)
            }
            Boundary::Delegate { frame, kept } => {
                let task = running(frame)?;
                let start = self.tasks[task].start;
                if self.tasks[task].method.is_some()
                    || start.is_some_and(|it| it.0 != Operation::Delegate)
                {
                    return Err(Reason::TaskMismatch);
                }
                joined(Some(task), kept, false)
            }
            Boundary::Worker { frame } => joined(None, frame, false),
            Boundary::Runtime { .. } => Err(Reason::NoTask),
        }
    }

    /// Innermost first. An error says why there may be more.
    fn add_waiters(
        &self,
        mut index: TaskIndex,
        time: u64,
        code: &CodeMap,
        steps: &mut Vec<Step<Frame>>,
    ) -> Result<(), Reason> {
        for _ in 0..MAX_CHAIN {
            let task = &self.tasks[index];
            let mut waits = task.waits.iter().filter(|it| it.time.contains(&time));
            let Some(wait) = waits.next() else {
                return match task.start {
                    Some(_) => Ok(()),
                    None if self.follows_gap(time) => Err(Reason::EventsDropped),
                    None => Err(Reason::UnknownWaiter),
                };
            };
            index = wait
                .waiter
                .filter(|_| waits.all(|it| it.waiter == wait.waiter))
                .ok_or(Reason::UnknownWaiter)?;
            let frame = self
                .await_frame(index, wait, time, code)
                .or_else(|| self.method_frame(index, code));
            if frame.is_none() && wait.told.is_some() {
                return Err(Reason::UnknownTask);
            }
            steps.extend(frame.map(Step::Waiting));
        }
        Err(Reason::TooLong)
    }

    /// An awaiter of the app's can pass a continuation on from any method.
    fn await_frame(
        &self,
        waiter: TaskIndex,
        wait: &Wait,
        time: u64,
        code: &CodeMap,
    ) -> Option<Frame> {
        let (origin, told) = wait.told?;
        let is_its_own = origin.method.is_some() && origin.method == self.tasks[waiter].method;
        (is_its_own && time >= wait.in_place_from).then(|| Frame::at(origin.address, told, code))
    }

    /// It has no line.
    fn method_frame(&self, task: TaskIndex, code: &CodeMap) -> Option<Frame> {
        let (address, time) = self.tasks[task].seen_at?;
        Some(Frame::at(address, time, code).running())
    }
}

/// The runtime calls a `catch` or `finally` block from under the frames that threw. Here it takes
/// its method's place. Past the block's prolog, its frame pointer has done that already.
fn fold_handlers(frames: &[Frame], roles: &[Role]) -> Vec<Frame> {
    let unwinds = |at: usize| {
        let code = frames.get(at).and_then(|it| it.code.as_ref());
        roles.get(at) == Some(&Role::Native)
            || code.is_some_and(|it| it.type_name == "System.Runtime.EH")
    };
    let (mut kept, mut next) = (Vec::new(), 0);
    while let Some(frame) = frames.get(next) {
        kept.push(frame.clone());
        next += 1;
        if frame.code.is_some()
            && unwinds(next)
            && let Some(own) = frames[next..].iter().position(|it| it.code == frame.code)
        {
            next += own + 1;
        }
    }
    kept
}
