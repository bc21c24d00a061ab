//! What the watchdog's process does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use awaitscope_proc::Proc;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::AtFlags;
use rustix::net::SendFlags;

use super::message::{Message, News, Subject};
use crate::ipc::client::Endpoint;
use crate::ipc::connection::{Stage, hang_up};
use crate::ipc::{Client, IpcError};

/// The time between two looks at the parent, and for how long that may be stopped.
struct Pace(Duration, Duration);

/// Nothing waits for an open session but the app's exit.
const CALM: Pace = Pace(Duration::from_millis(250), Duration::from_millis(750));
/// While it ends a session, the runtime holds its lock.
const HURRIED: Pace = Pace(Duration::from_millis(20), Duration::from_millis(80));
/// How long a runtime may take to show that it is done with a hook.
const HOOK_PATIENCE: Duration = Duration::from_secs(60);

struct Connection {
    stream: OwnedFd,
    runtime: Client,
    stage: Stage,
}

struct Hook {
    folder: OwnedFd,
    name: String,
    runtime: Client,
}

#[derive(Default)]
struct Charges {
    connections: BTreeMap<u64, Connection>,
    hooks: BTreeMap<u64, Hook>,
}

pub fn keep(channel: BorrowedFd<'_>) -> io::Result<()> {
    let parent = Proc(std::os::unix::process::parent_id());
    let (mut charges, mut halt) = (Charges::default(), Halt::default());
    loop {
        let pace = charges.pace();
        if has_news(channel, pace.map(|it| it.0)) {
            let Some((message, files)) = Message::receive(channel) else {
                break;
            };
            charges.note(message, files);
        } else if pace.is_some_and(|it| halt.length(parent) >= it.1) {
            if let Some(last) = charges.connections.keys().next_back() {
                let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
                let _ = rustix::net::send(channel, &last.to_ne_bytes(), flags);
            }
            // The hooks stay: once it goes on, it may ask for one to be loaded.
            charges.hang_up();
        }
    }
    charges.hang_up();
    remove_hooks(charges.hooks.into_values().collect())
}

fn has_news(channel: BorrowedFd<'_>, within: Option<Duration>) -> bool {
    let within = within.and_then(|it| Timespec::try_from(it).ok());
    let channel = &mut [PollFd::new(&channel, PollFlags::IN)];
    rustix::event::poll(channel, within.as_ref()) == Ok(1)
}

impl Charges {
    fn note(&mut self, Message(ticket, news): Message, files: Vec<OwnedFd>) {
        let stage = match news {
            News::New(subject, pid) => return self.add(ticket, subject, pid, files),
            News::Began(id) => Stage::Session(id),
            News::Stopping => Stage::Command,
            News::Done => {
                self.connections.remove(&ticket);
                self.hooks.remove(&ticket);
                return;
            }
        };
        if let Some(connection) = self.connections.get_mut(&ticket) {
            connection.stage = stage;
        }
    }

    fn add(&mut self, ticket: u64, subject: Subject, pid: Option<u32>, files: Vec<OwnedFd>) {
        // They are missing if there was no room for them.
        let Ok([file, socket]) = <[_; 2]>::try_from(files) else {
            return;
        };
        let runtime = Client::new(Endpoint::Socket(socket), pid);
        let stage = match subject {
            Subject::Command => Stage::Command,
            Subject::Trace => Stage::Opening,
            Subject::Hook(name) => {
                let hook = Hook {
                    folder: file,
                    name,
                    runtime,
                };
                self.hooks.insert(ticket, hook);
                return;
            }
        };
        let connection = Connection {
            stream: file,
            runtime,
            stage,
        };
        self.connections.insert(ticket, connection);
    }

    /// `None` if there is nothing to look for.
    fn pace(&self) -> Option<&'static Pace> {
        let is_calm = (self.connections.values()).all(|it| matches!(it.stage, Stage::Session(_)));
        (!self.connections.is_empty()).then_some(if is_calm { &CALM } else { &HURRIED })
    }

    fn hang_up(&mut self) {
        for it in std::mem::take(&mut self.connections).into_values() {
            hang_up(it.stream.as_fd(), it.stage, &it.runtime);
        }
    }
}

/// Since when the parent has been stopped, and how often it had run by then.
#[derive(Default)]
struct Halt(Option<(Instant, Vec<u32>)>);

impl Halt {
    /// A traced process is stopped at most looks, but runs between them.
    fn length(&mut self, parent: Proc) -> Duration {
        let status = parent.status().ok();
        let status = status.filter(|it| it.field("State").is_some_and(is_stopped));
        let turns = status.map(|it| it.numbers("voluntary_ctxt_switches"));
        let since = self.0.take().filter(|it| Some(&it.1) == turns.as_ref());
        self.0 = since.or(turns.map(|turns| (Instant::now(), turns)));
        self.0.as_ref().map_or(Duration::ZERO, |it| it.0.elapsed())
    }
}

fn is_stopped(state: &str) -> bool {
    state.trim_start().starts_with(['T', 't'])
}

/// A hook that is gone when the runtime loads it ends the app. Commands are served in turn, so one
/// more answer shows that the load is over, or was never asked for.
fn remove_hooks(hooks: Vec<Hook>) -> io::Result<()> {
    let remove = |hook: Hook| async move {
        let runtime = hook.runtime.with_timeout(HOOK_PATIENCE);
        if let Ok(_) | Err(IpcError::Exited) = runtime.process_info().await {
            let _ = rustix::fs::unlinkat(&hook.folder, &hook.name, AtFlags::empty());
        }
    };
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    tokio.enable_all().build()?.block_on(async {
        let removals = tokio::task::JoinSet::from_iter(hooks.into_iter().map(remove));
        removals.join_all().await;
    });
    Ok(())
}
