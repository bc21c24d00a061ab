//! Notices the runtimes of the command's processes by their sockets.
//!
//! The capture thread hears of a runtime only between two ticks, and is at its busiest while a
//! program starts. A short one would be over by then.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use awaitscope_ebpf::Pid;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

use crate::target;

const PREFIX: &str = "dotnet-diagnostic-";
/// Bounds the walk up through processes that change meanwhile.
const MOST_GENERATIONS: usize = 64;

/// Watches the temporary folder that the command inherits. Call it inside the tokio runtime.
pub fn watch() -> std::io::Result<AsyncFd<OwnedFd>> {
    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    inotify::add_watch(&events, std::env::temp_dir(), WatchFlags::CREATE)?;
    #[allow(
        deprecated,
        reason = "it is sound for an `OwnedFd`, and older tokios have no other"
    )]
    AsyncFd::new(events)
}

/// Calls `found` for each descendant of ours that makes a diagnostics socket.
pub async fn report(events: AsyncFd<OwnedFd>, found: impl Fn(Pid)) {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    while let Ok(mut ready) = events.readable().await {
        let mut reader = inotify::Reader::new(events.get_ref(), &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().and_then(|name| name.to_str().ok());
            if let Some(pid) = name.and_then(owner).filter(|&pid| is_descendant(pid)) {
                found(pid);
            }
        }
        ready.clear_ready();
    }
}

fn owner(socket: &str) -> Option<Pid> {
    let (pid, _) = socket.strip_prefix(PREFIX)?.split_once('-')?;
    pid.parse().ok().map(Pid)
}

pub fn is_descendant(pid: Pid) -> bool {
    let ancestors = std::iter::successors(target::parent(pid), |&pid| target::parent(pid));
    (ancestors.take(MOST_GENERATIONS)).any(|pid| pid.0 == std::process::id())
}
