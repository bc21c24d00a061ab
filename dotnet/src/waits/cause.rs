//! Tells what an await waits on from the method that its IL calls for the task.

use awaitscope_stitch::Cause;

use crate::assembly::{Assembly, Await};

/// By the start of the type's name.
const OWNERS: [(&str, Cause); 6] = [
    ("System.Threading.PeriodicTimer", Cause::Delay),
    ("System.Threading.SemaphoreSlim", Cause::Semaphore),
    ("System.Threading.Channels.", Cause::Channel),
    ("System.IO.", Cause::Io),
    ("System.Net.", Cause::Io),
    ("Microsoft.Win32.SafeHandles.", Cause::Io),
];

pub fn cause_of(assembly: &Assembly, awaited: &Await) -> Cause {
    let Some((owner, name)) = assembly.awaited_call(awaited) else {
        return Cause::Unknown;
    };
    match (owner.split('`').next().unwrap_or_default(), name) {
        ("System.Threading.Tasks.Task", "Delay") => Cause::Delay,
        ("System.Threading.Tasks.TaskCompletionSource", "get_Task") => Cause::CompletionSource,
        _ if name.ends_with("Async") => {
            let found = OWNERS
                .into_iter()
                .find(|(start, _)| owner.starts_with(start));
            found.map_or(Cause::Unknown, |(_, cause)| cause)
        }
        _ => Cause::Unknown,
    }
}
