//! A tracing session: a stream of nettrace that is always stopped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::connection::Connection;
use super::wire::Request;
use super::{Client, GaveUp, IpcError};

/// A stop may take this many timeouts in all, however much keeps coming.
const TIMEOUTS_FOR_A_STOP: u32 = 12;

type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

enum State {
    /// Until the future is ready.
    Running(Pending<()>),
    Stopping(Stop),
    Ended,
}

enum StopRequest {
    Sending(Pending<Result<Connection, IpcError>>),
    /// The reply comes after the rundown and says nothing new: the end of the stream is awaited.
    Sent {
        _connection: Connection,
    },
    /// There can still be events left to read.
    Failed(IpcError),
}

struct Stop {
    request: StopRequest,
    silence: Pin<Box<Sleep>>,
    deadline: Instant,
}

/// The events of one session, as the bytes of a nettrace file.
///
/// To end it, call [`Session::stop`] and read to the end: the rundown comes last. The stop makes
/// progress only inside reads, so it cannot block the runtime on a stream that nobody empties.
/// A read that fails has an [`IpcError`] inside its error. Dropping the session stops it too.
pub struct Session {
    client: Client,
    id: u64,
    events: Connection,
    gave_up: Vec<GaveUp>,
    state: State,
    ended_early: bool,
}

impl Session {
    pub(super) fn new(client: Client, id: u64, events: Connection, gave_up: Vec<GaveUp>) -> Self {
        Self {
            client,
            id,
            events,
            gave_up,
            state: State::Running(Box::pin(std::future::pending())),
            ended_early: false,
        }
    }

    /// What the runtime was too old for.
    pub fn gave_up(&self) -> &[GaveUp] {
        &self.gave_up
    }

    /// Whether the stream ended before any stop, as it does when the process exits.
    pub fn ended_early(&self) -> bool {
        self.ended_early
    }

    /// Stops the session with the next read.
    pub fn stop(&mut self) {
        self.stop_when(async {});
    }

    /// Stops the session with the first read after `trigger` is ready. Replaces an earlier trigger.
    pub fn stop_when(&mut self, trigger: impl Future<Output = ()> + Send + 'static) {
        if let State::Running(old) = &mut self.state {
            *old = Box::pin(trigger);
        }
    }

    fn drive_stop(&mut self, context: &mut Context<'_>) {
        if let State::Running(trigger) = &mut self.state
            && trigger.as_mut().poll(context).is_ready()
        {
            if self.events.is_revoked() {
                // The id may be another session's by now, and the stream has its end.
                *trigger = Box::pin(std::future::pending());
                return;
            }
            let (client, request) = (self.client.clone(), Request::stop(self.id));
            let timeout = client.timeout();
            self.state = State::Stopping(Stop {
                request: StopRequest::Sending(Box::pin(async move { client.post(&request).await })),
                silence: Box::pin(tokio::time::sleep(timeout)),
                deadline: Instant::now() + timeout * TIMEOUTS_FOR_A_STOP,
            });
        }
        if let State::Stopping(stop) = &mut self.state
            && let StopRequest::Sending(request) = &mut stop.request
            && let Poll::Ready(result) = request.as_mut().poll(context)
        {
            if result.is_ok() {
                self.events.stop_was_sent();
            }
            stop.request = result.map_or_else(StopRequest::Failed, |_connection| {
                StopRequest::Sent { _connection }
            });
        }
    }
}

impl AsyncRead for Session {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if buffer.remaining() == 0 || matches!(this.state, State::Ended) {
            return Poll::Ready(Ok(()));
        }
        this.drive_stop(context);
        let before = buffer.remaining();
        let timeout = this.client.timeout();
        let overdue =
            matches!(&this.state, State::Stopping(stop) if stop.deadline <= Instant::now());
        if !overdue
            && let Poll::Ready(result) =
                Pin::new(&mut this.events.stream).poll_read(context, buffer)
        {
            if buffer.remaining() == before {
                this.ended_early = matches!(this.state, State::Running(_));
                this.state = State::Ended;
                if this.events.is_revoked() {
                    return Poll::Ready(Err(io::Error::other(IpcError::Interrupted)));
                }
            } else if let State::Stopping(stop) = &mut this.state {
                stop.silence.as_mut().reset(Instant::now() + timeout);
            }
            return Poll::Ready(match result.map_err(IpcError::from) {
                Ok(()) | Err(IpcError::Closed) => Ok(()),
                Err(error) => Err(io::Error::other(error)),
            });
        }
        let State::Stopping(stop) = &mut this.state else {
            return Poll::Pending;
        };
        if !overdue {
            ready!(stop.silence.as_mut().poll(context));
        }
        let error = match std::mem::replace(&mut this.state, State::Ended) {
            _ if this.events.is_revoked() => IpcError::Interrupted,
            State::Stopping(Stop {
                request: StopRequest::Failed(error),
                ..
            }) => error,
            _ => IpcError::Hang(timeout),
        };
        // A runtime that wakes up later must not block on this stream.
        this.events.hang_up();
        Poll::Ready(Err(io::Error::other(this.client.blame_exit(error))))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("id", &self.id)
            .field("gave_up", &self.gave_up)
            .finish_non_exhaustive()
    }
}
