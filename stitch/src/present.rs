//! Turns a joined stack of addresses into the frames that a person should see.

use crate::{Context, LogicalStack, Role, Step};

/// Names addresses for [`present`].
pub trait Names {
    /// An address, in whatever form the caller keeps it.
    type Address: Copy;
    /// A function, with or without a line.
    type Frame: Copy;

    /// The frames at `address`, outermost first; more than one where calls were inlined.
    /// For a `suspended` function's first address, only that function.
    fn frames(&mut self, address: Self::Address, suspended: bool) -> &[Self::Frame];
    /// The role of the frame's function.
    fn role(&self, frame: Self::Frame) -> Role;
    /// Whether two frames are of one function.
    fn same_function(&self, one: Self::Frame, other: Self::Frame) -> bool;
}

/// A frame that is not code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    /// The root end of the stack is missing.
    Truncated,
    /// The async callers are unknown.
    ContextLost,
    /// The executor worked for itself.
    Executor,
    /// Generations that repeat themselves are left out.
    Respawned,
}

impl Marker {
    /// How it is shown.
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::ContextLost => "[async context lost]",
            Self::Executor => "[executor]",
            Self::Respawned => "[respawned]",
        }
    }
}

/// One element of a finished stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown<F> {
    /// Code that is on a thread's stack, or was when it spawned.
    Frame(F),
    /// Code that is suspended.
    Waiting(F),
    /// What follows was spawned by what came before.
    Spawn,
    /// Not code.
    Marker(Marker),
}

impl<F> Shown<F> {
    /// If it is code.
    pub fn frame(self) -> Option<F> {
        match self {
            Self::Frame(frame) | Self::Waiting(frame) => Some(frame),
            Self::Spawn | Self::Marker(_) => None,
        }
    }
}

/// Every frame of `stack`, root first, with nothing hidden.
pub fn present_physical<N: Names>(
    stack: &LogicalStack<N::Address>,
    names: &mut N,
) -> Vec<Shown<N::Frame>> {
    let mut shown = root_markers(stack, false);
    for step in &stack.steps {
        if let Step::Call(address) = *step {
            shown.extend(
                names
                    .frames(address, false)
                    .iter()
                    .copied()
                    .map(Shown::Frame),
            );
        }
    }
    shown
}

/// The frames of `stack`, root first, without those of executors and dispatchers.
pub fn present<N: Names>(stack: &LogicalStack<N::Address>, names: &mut N) -> Vec<Shown<N::Frame>> {
    present_logical(stack, names, false)
}

/// The same for a thread that sleeps. An executor that waits inside a task holds up that task.
pub fn present_blocked<N: Names>(
    stack: &LogicalStack<N::Address>,
    names: &mut N,
) -> Vec<Shown<N::Frame>> {
    let is_in_task = matches!(stack.context, Context::Joined { .. });
    present_logical(stack, names, is_in_task)
}

fn present_logical<N: Names>(
    stack: &LogicalStack<N::Address>,
    names: &mut N,
    charges_task: bool,
) -> Vec<Shown<N::Frame>> {
    if matches!(stack.context, Context::Lost(_)) {
        return present_physical(stack, names);
    }
    let frames = expand(&stack.steps, names);
    let roles: Vec<_> = frames.iter().map(|shown| role(*shown, names)).collect();
    let last = |wanted: &[Role]| roles.iter().rposition(|role| wanted.contains(role));

    let driver = last(&[Role::Scheduler, Role::TaskPoll, Role::BlockOn]).filter(|_| !charges_task);
    let works_for_itself = stack.context == Context::Dispatcher
        || driver
            .is_some_and(|at| roles[at] == Role::Scheduler || !roles[at..].contains(&Role::App));
    let mut shown = root_markers(stack, works_for_itself);
    if works_for_itself {
        shown.extend(&frames[driver.unwrap_or(0)..]);
        return shown;
    }

    // A task that the SDK does not know has unknown callers, whatever stands outside its poll.
    let start = last(&[Role::TaskPoll]).unwrap_or(0);
    let last_app = last(&[Role::App]).unwrap_or(0);
    let mut hiding = false;
    for (index, (frame, role)) in frames.iter().zip(&roles).enumerate().skip(start) {
        // Hide from where the app enters the executor to where the executor calls the app again.
        hiding = match role {
            Role::App => false,
            Role::Library => hiding,
            _ => index < last_app,
        };
        if !hiding || frame.frame().is_none() {
            shown.push(*frame);
        }
    }
    shown
}

fn root_markers<A, F>(stack: &LogicalStack<A>, executor: bool) -> Vec<Shown<F>> {
    let markers = [
        matches!(stack.context, Context::Lost(_)).then_some(Marker::ContextLost),
        stack.truncated.then_some(Marker::Truncated),
        executor.then_some(Marker::Executor),
    ];
    markers.into_iter().flatten().map(Shown::Marker).collect()
}

fn role<N: Names>(shown: Shown<N::Frame>, names: &N) -> Role {
    (shown.frame()).map_or(Role::Library, |frame| names.role(frame))
}

/// Names each step, and leaves out the SDK's own frames on both sides of a spawn or a resume.
fn expand<N: Names>(steps: &[Step<N::Address>], names: &mut N) -> Vec<Shown<N::Frame>> {
    let mut shown = Vec::new();
    let mut resumed = None;
    for (index, run) in steps
        .chunk_by(|a, b| matches!((a, b), (Step::Call(_), Step::Call(_))))
        .enumerate()
    {
        match run[0] {
            Step::Call(_) => {
                let mut calls = Vec::new();
                for step in run {
                    if let Step::Call(address) = *step {
                        calls.extend(names.frames(address, false));
                    }
                }
                let start = if index == 0 {
                    0
                } else {
                    after_dispatcher(&calls, &mut resumed, names)
                };
                shown.extend(resumed.take().map(Shown::Frame));
                shown.extend(calls[start..].iter().copied().map(Shown::Frame));
            }
            Step::Waiting(address) => {
                shown.extend(
                    names
                        .frames(address, true)
                        .iter()
                        .copied()
                        .map(Shown::Waiting),
                );
            }
            Step::Resumed(address) => resumed = names.frames(address, true).first().copied(),
            Step::Spawn => {
                while shown
                    .last()
                    .is_some_and(|last| matches!(role(*last, names), Role::Sdk | Role::SdkCall))
                {
                    shown.pop();
                }
                shown.push(Shown::Spawn);
            }
            Step::Respawned => shown.push(Shown::Marker(Marker::Respawned)),
        }
    }
    shown.extend(resumed.map(Shown::Frame));
    shown
}

/// Where the dispatcher's frames end in `calls`. Takes `resumed` if it is there too, so that it
/// is shown once; a tail call can have taken it off the stack.
fn after_dispatcher<N: Names>(
    calls: &[N::Frame],
    resumed: &mut Option<N::Frame>,
    names: &N,
) -> usize {
    let position = |function| {
        calls
            .iter()
            .position(|&call| names.same_function(call, function))
    };
    if let Some(at) = resumed.and_then(position) {
        *resumed = None;
        return at;
    }
    let glue = calls
        .iter()
        .map(|&call| names.role(call))
        .take_while(|role| matches!(role, Role::Sdk | Role::Library));
    glue.enumerate()
        .filter(|(_, role)| *role == Role::Sdk)
        .last()
        .map_or(0, |(at, _)| at + 1)
}
