//! One connection to a runtime, and how to end it so that nothing stays behind there.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvFlags, Shutdown};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::wire::{self, Request};
use super::{Client, IpcError, Ticket};

/// What the runtime may hold for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Nothing that outlasts it.
    Command,
    /// A session, whose id would be in the unread reply.
    Opening,
    /// A session that has not been told to stop.
    Session(u64),
}

/// Dropping it stops its session.
#[derive(Debug)]
pub(super) struct Connection {
    pub(super) stream: UnixStream,
    client: Client,
    stage: Stage,
    ticket: Option<Ticket>,
}

impl Connection {
    pub(super) fn new(
        stream: UnixStream,
        client: Client,
        stage: Stage,
        ticket: Option<Ticket>,
    ) -> Self {
        Self {
            stream,
            client,
            stage,
            ticket,
        }
    }

    /// The payload of the reply to `request`.
    pub(super) async fn reply(&mut self, request: &Request) -> Result<Vec<u8>, IpcError> {
        if self.stage == Stage::Opening {
            // Once the reply is taken, nobody else can learn the id.
            let peek = || peek_id(self.stream.as_fd());
            let id = self.stream.async_io(Interest::READABLE, peek).await?;
            id.inspect(|&id| self.began(id));
        }
        wire::read_reply(&mut self.stream, request.command).await
    }

    pub(super) fn began(&mut self, id: u64) {
        if std::mem::replace(&mut self.stage, Stage::Session(id)) != self.stage {
            self.ticket.iter().for_each(|it| it.session_began(id));
        }
    }

    /// The id is an address, and can soon be that of another tool's session.
    pub(super) fn stop_was_sent(&mut self) {
        self.stage = Stage::Command;
        self.ticket.iter().for_each(Ticket::stop_was_sent);
    }

    /// Whether the watchdog has ended it while we were stopped.
    pub(super) fn is_revoked(&self) -> bool {
        self.ticket.as_ref().is_some_and(Ticket::is_revoked)
    }

    pub(super) fn hang_up(&mut self) {
        let stage = std::mem::replace(&mut self.stage, Stage::Command);
        hang_up(self.stream.as_fd(), stage, &self.client);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// Ends `stream` for all who hold it, which frees a runtime that is blocked on it, and stops its session.
pub(super) fn hang_up(stream: BorrowedFd<'_>, stage: Stage, runtime: &Client) {
    let id = || match stage {
        Stage::Command => None,
        Stage::Opening => peek_id(stream).ok().flatten(),
        Stage::Session(id) => Some(id),
    };
    let mut events = [PollFd::new(&stream, PollFlags::RDHUP)];
    // Then its session has ended, or has been told to.
    let is_closed = rustix::event::poll(&mut events, Some(&Timespec::default())) == Ok(1);
    // While the stream is open, the id cannot have passed to another session.
    let stop = || id().inspect(|&id| runtime.send_and_forget(Request::stop(id)));
    let is_over = is_closed || stop().is_some();
    let _ = rustix::net::shutdown(stream, Shutdown::Both);
    // The reply may just have come. A runtime that cannot send it ends the session itself.
    if !is_over {
        stop();
    }
}

/// The id in the reply that opens a session, which stays unread. A runtime writes that in one piece.
fn peek_id(stream: BorrowedFd<'_>) -> std::io::Result<Option<u64>> {
    let mut reply = [0; wire::SESSION_REPLY_SIZE];
    let (length, _) = rustix::net::recv(stream, &mut reply, RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
    Ok(wire::session_id(&reply[..length]))
}
