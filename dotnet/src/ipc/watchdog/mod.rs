//! A second process that lets go of the runtimes when this one is killed or stopped.
//!
//! A runtime does not look after itself. It notices a closed stream only when it next writes to it,
//! so a silent session keeps one of the 64 slots. And it writes without a time limit, under the lock
//! that its exit and each new `EventSource` need.
//!
//! **Strategy.** The watchdog gets a copy of each socket before that is connected, and each session's
//! id before the reply is taken from the socket. So there is no moment at which it lacks either.
//!
//! **Gaps.** What kills or freezes both processes, as for a whole cgroup, leaves the runtime to itself.

mod message;
mod vigil;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

pub(super) use self::message::Subject;
use self::message::{Message, News};

/// A watchdog that has no room for a message for this long is replaced.
const PATIENCE: Duration = Duration::from_secs(2);

/// Starts the process when it is first needed, and again if it has died.
#[derive(Debug)]
pub struct Watchdog {
    command: fn() -> Command,
    complain: fn(&io::Error),
    link: Mutex<Option<Arc<Link>>>,
}

#[derive(Debug)]
struct Link {
    channel: OwnedFd,
    state: Mutex<LinkState>,
}

#[derive(Debug)]
struct LinkState {
    child: Child,
    last_ticket: u64,
    /// The watchdog has ended the connections up to this ticket.
    last_revoked: u64,
}

/// The watchdog looks after something until this is dropped.
#[derive(Debug)]
pub struct Ticket {
    link: Arc<Link>,
    number: u64,
}

impl Watchdog {
    /// The process of `command` must call [`Watchdog::serve`]. `complain` hears why there is none.
    pub const fn new(command: fn() -> Command, complain: fn(&io::Error)) -> Self {
        Self {
            command,
            complain,
            link: Mutex::new(None),
        }
    }

    /// The watchdog's whole life. Its standard input leads to its parent.
    pub fn serve() -> io::Result<()> {
        vigil::keep(io::stdin().as_fd())
    }

    /// Starts it before it is needed. A failure is told when it is.
    pub fn start(&self) {
        let mut link = lock(&self.link);
        *link = link.take().or_else(|| self.spawn().ok());
    }

    /// Its process id, once it has been started.
    pub fn pid(&self) -> Option<u32> {
        let link = lock(&self.link);
        link.as_ref().map(|it| lock(&it.state).child.id())
    }

    /// Puts `file` in its care. `socket` is the `O_PATH` descriptor of the socket of `pid`.
    pub(super) fn entrust(
        &self,
        subject: &Subject,
        pid: Option<u32>,
        file: BorrowedFd<'_>,
        socket: BorrowedFd<'_>,
    ) -> Option<Ticket> {
        let mut current = lock(&self.link);
        let issue = |link: &Arc<Link>| link.issue(News::New(subject.clone(), pid), [file, socket]);
        if let Some(Ok(ticket)) = current.as_ref().map(issue) {
            return Some(ticket);
        }
        *current = None;
        let issued = self.spawn().and_then(|link| issue(current.insert(link)));
        issued.inspect_err(self.complain).ok()
    }

    fn spawn(&self) -> io::Result<Arc<Link>> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (channel, other) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&channel, Timeout::Send, Some(PATIENCE))?;
        let state = Mutex::new(LinkState {
            child: (self.command)().stdin(other).spawn()?,
            last_ticket: 0,
            last_revoked: 0,
        });
        Ok(Arc::new(Link { channel, state }))
    }
}

impl Link {
    fn issue(self: &Arc<Self>, news: News, files: [BorrowedFd<'_>; 2]) -> io::Result<Ticket> {
        let mut state = lock(&self.state);
        state.last_ticket += 1;
        let number = state.last_ticket;
        self.send(&mut state, Message(number, news), &files)?;
        let link = Arc::clone(self);
        Ok(Ticket { link, number })
    }

    fn send(
        &self,
        state: &mut LinkState,
        message: Message,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        message.send(self.channel.as_fd(), files).inspect_err(|_| {
            // One that has missed a message would act on what is no longer true.
            let _ = state.child.kill();
            let _ = state.child.wait();
        })
    }
}

impl Ticket {
    pub(super) fn session_began(&self, id: u64) {
        self.tell(News::Began(id));
    }

    pub(super) fn stop_was_sent(&self) {
        self.tell(News::Stopping);
    }

    /// Whether the watchdog has ended this connection while we were stopped.
    pub(super) fn is_revoked(&self) -> bool {
        let (mut state, mut word) = (lock(&self.link.state), [0; 8]);
        while let Ok((8, _)) = rustix::net::recv(&self.link.channel, &mut word, RecvFlags::DONTWAIT)
        {
            state.last_revoked = u64::from_ne_bytes(word);
        }
        self.number <= state.last_revoked
    }

    fn tell(&self, news: News) {
        let message = Message(self.number, news);
        let _ = self.link.send(&mut lock(&self.link.state), message, &[]);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.tell(News::Done);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
