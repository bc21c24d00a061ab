//! Tells the runtime's async plumbing from the code that it runs.

use awaitscope_stitch::Role;

use super::name::{is_state_machine_body, written_name};

const THREADING: &str = "System.Threading.";
const COMPILER_SERVICES: &str = "System.Runtime.CompilerServices.";

/// The loops of the runtime's own threads.
const SCHEDULERS: [&str; 5] = [
    "PortableThreadPool.WorkerThread.WorkerThreadStart",
    "PortableThreadPool.WorkerThread.WorkerDoWork",
    "PortableThreadPool.GateThread.GateThreadStart",
    "PortableThreadPool.WaitThread.WaitThreadStart",
    "TimerQueue.TimerThread",
];
const SOCKET_LOOP: &str = "System.Net.Sockets.SocketAsyncEngine.EventLoop";
/// Runs work that somebody else queued.
const POOL_DISPATCH: &str = "ThreadPoolWorkQueue.Dispatch";
/// The methods of a state machine's box, or of the task of a runtime-async chain, that resume it.
const RESUMES: [&str; 8] = [
    "InstrumentedMoveNext",
    "ExecuteDirectly",
    "MoveNext",
    "MoveNextAsDispatcher",
    "ExecuteFromThreadPool",
    "Execute",
    "DispatchContinuations",
    "InstrumentedDispatchContinuations",
];
/// Starts of names in `System.Threading`.
const THREADING_PLUMBING: [&str; 26] = [
    "ExecutionContext.Run",
    "PortableThreadPool.",
    "QueueUserWorkItemCallback",
    "Thread.StartCallback",
    "Thread.StartHelper.",
    "ThreadPool.",
    "ThreadPoolWorkQueue.",
    "TimerQueue.Fire",
    "TimerQueueTimer.CallCallback",
    "TimerQueueTimer.Execute",
    "TimerQueueTimer.Fire",
    "TimerQueueTimer.static ",
    "Tasks.AwaitTaskContinuation.",
    "Tasks.ContinuationResultTaskFrom",
    "Tasks.ContinuationTaskFrom",
    "Tasks.ContinueWithTaskContinuation.",
    "Tasks.Sources.ManualResetValueTaskSourceCore",
    "Tasks.SynchronizationContextAwaitTaskContinuation.",
    "Tasks.Task.Execute",
    "Tasks.Task.Finish",
    "Tasks.Task.InnerInvoke",
    "Tasks.Task.Run",
    "Tasks.Task.TrySet",
    "Tasks.Task.static ",
    "Tasks.TaskSchedulerAwaitTaskContinuation.",
    "Tasks.UnwrapPromise.",
];
/// Parts of the names of builders, boxes, awaiters and dispatchers in `System.Runtime.CompilerServices`.
const COMPILER_PLUMBING: [&str; 4] = ["Async", "Awaitable", "Awaiter", "Continuation"];
/// What the plumbing calls too. The rest of the framework is what the app chose to call.
const LIBRARIES: [&str; 9] = [
    "Internal.",
    "Interop.",
    "IL_STUB_",
    "ReadyToRun.",
    "System.Buffers.",
    "System.Collections.",
    "System.Diagnostics.Tracing.",
    "System.Runtime.",
    THREADING,
];

/// What a method is to async code, given the names that [`written_name`] takes.
pub fn role_of(type_name: &str, method: &str) -> Role {
    if is_state_machine_body(type_name, method) {
        return Role::App;
    }
    let name = written_name(type_name, method);
    let starts = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    if let Some(rest) = name.strip_prefix(THREADING) {
        if rest == POOL_DISPATCH {
            return Role::TaskPoll;
        } else if SCHEDULERS.contains(&rest) {
            return Role::Scheduler;
        } else if starts(rest, &THREADING_PLUMBING) {
            return Role::Executor;
        }
    }
    if let Some((owner, own)) = name
        .strip_prefix(COMPILER_SERVICES)
        .and_then(|rest| rest.rsplit_once('.'))
        && COMPILER_PLUMBING.iter().any(|part| owner.contains(part))
    {
        // The iterator's builder has a MoveNext too, and its caller is the one that asked for an item.
        let resumes = RESUMES.contains(&own) && owner != "AsyncIteratorMethodBuilder";
        return if resumes {
            Role::TaskPoll
        } else {
            Role::Executor
        };
    }
    // Such as `System.Object` and `System.Delegate`.
    let is_basic = type_name.strip_prefix("System.").is_some_and(|rest| {
        rest.split(['+', '['])
            .next()
            .is_some_and(|own| !own.contains('.'))
    });
    if name == SOCKET_LOOP {
        Role::Scheduler
    } else if name.starts_with("IL_STUB_AsyncResume") {
        Role::Executor
    } else if is_basic || starts(&name, &LIBRARIES) {
        Role::Library
    } else {
        Role::App
    }
}
