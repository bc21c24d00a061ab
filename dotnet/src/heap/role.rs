//! Tells the frames that resume async code from the rest, by name.

use super::Hint;
use super::resume::STUB_PREFIX;
use crate::code::{Code, Origin};

/// What a frame is to async code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// In no file and in no event.
    Unknown,
    Native,
    /// Managed code that is none of the below.
    App,
    /// A part of the base library that the thread pool uses too.
    Library,
    /// Tasks, threads, builders and awaiters.
    Plumbing,
    /// Perhaps a state machine's.
    MoveNext,
    /// Calls a callback in an execution context.
    Context,
    /// That callback, of a box.
    BoxCallback,
    /// Resumes a box.
    Box,
    /// Runs a task's delegate.
    Delegate,
    /// Runs a task on behalf of its caller.
    Blocking,
    /// Starts a worker of `Parallel.ForEachAsync` or `ForAsync`, whose state machine is in its frame.
    Worker,
    /// Resumes one runtime-async method.
    ResumeStub,
    /// Resumes those of a task, one after another.
    ResumeLoop,
    /// Runs work that its own callers did not ask for.
    Dispatcher,
}

const LIBRARIES: [&str; 4] = [
    "System.Collections.",
    "System.Diagnostics.",
    "System.Runtime.",
    "Interop",
];

impl Role {
    pub fn of(code: &Code) -> Self {
        match code.origin {
            Origin::Stub if code.name.starts_with(STUB_PREFIX) => Self::ResumeStub,
            Origin::Stub => Self::Library,
            Origin::Dynamic => Self::App,
            Origin::Assembly => Self::of_method(&code.type_name, &code.name),
        }
    }

    fn of_method(type_name: &str, name: &str) -> Self {
        let type_name = type_name.split('[').next().unwrap_or_default();
        // An explicit implementation has its interface's name in front.
        let name = name.rsplit('.').next().unwrap_or_default();
        if let Some(type_name) = type_name.strip_prefix("System.Runtime.CompilerServices.") {
            return Self::of_compiler_service(type_name, name);
        }
        if let Some(type_name) = type_name.strip_prefix("System.Threading.") {
            return Self::of_threading(type_name, name);
        }
        let is_core = |rest: &str| !rest.contains('.');
        match name {
            "MoveNext" => Self::MoveNext,
            _ if name.ends_with("OnCompleted") => Self::Plumbing,
            _ if type_name.strip_prefix("System.").is_some_and(is_core) => Self::Library,
            _ if LIBRARIES
                .iter()
                .any(|library| type_name.starts_with(library)) =>
            {
                Self::Library
            }
            _ => Self::App,
        }
    }

    fn of_compiler_service(type_name: &str, name: &str) -> Self {
        let is_box = type_name.ends_with("StateMachineBox`1");
        match (type_name, name) {
            (_, "ExecutionContextCallback") if is_box => Self::BoxCallback,
            (_, "MoveNext" | "Execute" | "ExecuteFromThreadPool") if is_box => Self::Box,
            ("AsyncHelpers+ThunkTaskCore", "MoveNext") => Self::ResumeLoop,
            ("AsyncHelpers+ThunkTask" | "AsyncHelpers+ThunkTask`1", "MoveNext") => Self::Dispatcher,
            _ => Self::Plumbing,
        }
    }

    fn of_threading(type_name: &str, name: &str) -> Self {
        match (type_name, name) {
            ("ExecutionContext", _) if name.starts_with("Run") => Self::Context,
            ("Tasks.Task", "ExecuteWithThreadLocal") => Self::Delegate,
            ("Tasks.Task", "InternalWaitCore" | "InternalRunSynchronously" | "WaitAllCore") => Self::Blocking,
            ("Tasks.Task", "RunContinuations")
            | ("Tasks.AwaitTaskContinuation", "RunOrScheduleAction" | "RunCallback")
            | ("ThreadPoolWorkQueue", "Dispatch")
            | ("PortableThreadPool+WorkerThread", "WorkerThreadStart")
            | ("PortableThreadPool+GateThread", "GateThreadStart")
            | ("TimerQueue", "TimerThread")
            // Its one lambda resumes a box for an `IValueTaskSource`.
            | ("ThreadPool+<>c", _) => Self::Dispatcher,
            (_, "MoveNext") => Self::MoveNext,
            _ if type_name.starts_with("Tasks.Parallel+") && name.contains("Async>b__") => Self::Worker,
            _ => Self::Plumbing,
        }
    }

    pub fn hint(self) -> Hint {
        match self {
            Self::Context | Self::BoxCallback | Self::Delegate | Self::ResumeStub => Hint::Resumes,
            Self::Box | Self::ResumeLoop | Self::Dispatcher => Hint::Last,
            Self::Worker => Hint::Starts,
            _ => Hint::Ordinary,
        }
    }

    /// Whether a frame with this role shows that the thread runs code of the app's choosing.
    pub fn is_work(self) -> bool {
        matches!(self, Self::App | Self::MoveNext)
    }
}
