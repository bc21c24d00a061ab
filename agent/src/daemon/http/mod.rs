//! The HTTP server, on a thread of its own. A connection carries one request, so that one deadline
//! bounds all that a client can make it hold.

mod formats;
mod guard;
mod parameters;
mod reply;
mod routes;
mod settings;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serializer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::routes::Exchange;
pub use self::settings::Settings;
use super::state::State;
use crate::console::cause;
use crate::profile::Labels;

const MOST_CONNECTIONS: usize = 256;
const MOST_HEAD_BYTES: usize = 16 << 10;
/// For the TLS handshake, and again for the request.
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// For making an answer and sending it.
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);
/// After a failure to accept, as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// A request counts for as long as it holds one.
type Place = Arc<()>;

pub struct Server {
    tokio: Handle,
    shared: Arc<Shared>,
    listening: Option<Listening>,
}

struct Shared {
    state: Arc<State>,
    connections: Arc<Semaphore>,
    places: Arc<()>,
    worker: Arc<Semaphore>,
}

struct Listening {
    /// With the port that the kernel has chosen.
    address: SocketAddr,
    settings: watch::Sender<Arc<Settings>>,
    task: AbortHandle,
}

/// Settings, and their socket unless the present one stays.
pub struct Bound(Settings, Option<(TcpListener, SocketAddr)>);

impl Server {
    pub fn start(state: Arc<State>) -> Result<Self> {
        let remedy = "cannot start a thread; raise the limits on processes and open files";
        let mut tokio = Builder::new_current_thread();
        let tokio = tokio
            .thread_name("queries")
            .max_blocking_threads(4)
            .enable_all()
            .build();
        let tokio = tokio.context(remedy)?;
        let handle = tokio.handle().clone();
        let thread = std::thread::Builder::new().name("http".into());
        (thread.spawn(move || tokio.block_on(std::future::pending::<()>()))).context(remedy)?;
        Ok(Self {
            tokio: handle,
            shared: Arc::new(Shared {
                state,
                connections: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
                places: Arc::default(),
                worker: Arc::new(Semaphore::new(1)),
            }),
            listening: None,
        })
    }

    /// Changes nothing yet.
    pub fn bind(&self, settings: Settings) -> Result<Bound> {
        let present = (self.listening.as_ref()).and_then(|it| it.settings.borrow().listen);
        let Some(address) = settings.listen.filter(|&it| Some(it) != present) else {
            return Ok(Bound(settings, None));
        };
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            let _inside = self.tokio.enter();
            let address = listener.local_addr()?;
            TcpListener::from_std(listener).map(|listener| (listener, address))
        };
        let remedy = match present.is_some_and(|it| it.port() == address.port()) {
            true => "restart the daemon to keep the port and change the address",
            false => "set http.listen or --listen to a free port of this machine",
        };
        let bound = bind()
            .map_err(|error| anyhow!("cannot listen on {address}: {}; {remedy}", cause(&error)))?;
        Ok(Bound(settings, Some(bound)))
    }

    /// Requests that are under way go on by the old settings.
    pub fn serve(&mut self, Bound(settings, socket): Bound) {
        let has_moved = socket.is_some() || settings.listen.is_none();
        if let Some(old) = self.listening.take_if(|_| has_moved) {
            old.task.abort();
        }
        if let Some(listening) = &self.listening {
            listening.settings.send_replace(Arc::new(settings));
        } else if let Some((listener, address)) = socket {
            let (settings, newest) = watch::channel(Arc::new(settings));
            let task = self
                .tokio
                .spawn(Arc::clone(&self.shared).accept(listener, newest));
            let task = task.abort_handle();
            self.listening = Some(Listening {
                address,
                settings,
                task,
            });
        }
    }

    pub fn url(&self) -> Option<String> {
        let Listening {
            address, settings, ..
        } = self.listening.as_ref()?;
        let scheme = if settings.borrow().tls.is_some() {
            "https"
        } else {
            "http"
        };
        Some(format!("{scheme}://{address}"))
    }
}

impl Shared {
    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        settings: watch::Receiver<Arc<Settings>>,
    ) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                self.state.instruments.note_refusal("accept_failed");
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let Ok(room) = Arc::clone(&self.connections).try_acquire_owned() else {
                self.state.instruments.note_refusal("too_many_connections");
                continue;
            };
            let (shared, settings) = (Arc::clone(&self), Arc::clone(&settings.borrow()));
            tokio::spawn(async move {
                let most = settings.max_duration + TIME_TO_ANSWER;
                let outcome = timeout(most, shared.connect(stream, &settings)).await;
                if let Err(reason) = outcome.unwrap_or(Err("too_slow")) {
                    shared.state.instruments.note_refusal(reason);
                }
                drop(room);
            });
        }
    }

    /// An error is the reason that it is counted under.
    async fn connect(&self, stream: TcpStream, settings: &Settings) -> Result<(), &'static str> {
        let Some(tls) = &settings.tls else {
            return self.converse(stream, settings).await;
        };
        let handshake = timeout(
            TIME_TO_ASK,
            TlsAcceptor::from(Arc::clone(tls)).accept(stream),
        );
        let stream = handshake
            .await
            .map_err(|_| "too_slow")?
            .map_err(|_| "tls_failed")?;
        self.converse(stream, settings).await
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        settings: &Settings,
    ) -> Result<(), &'static str> {
        let exchange = &Exchange {
            state: &self.state,
            settings,
            places: &self.places,
            place: &OnceLock::new(),
            worker: &self.worker,
        };
        let service = service_fn(move |request: Request<Incoming>| async move {
            let (request, instruments) = (request.into_parts().0, &exchange.state.instruments);
            let answer = match guard::admit(&request, settings) {
                Ok(()) => exchange.answer(&request).await,
                Err(failure) => Err(failure),
            };
            let reply = answer.unwrap_or_else(|failure| {
                failure
                    .refusal
                    .inspect(|reason| instruments.note_refusal(reason));
                failure.reply(request.uri.path())
            });
            instruments.note_request(reply.status().as_u16());
            Ok::<_, Infallible>(reply)
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(MOST_HEAD_BYTES);
        http.timer(TokioTimer::new())
            .header_read_timeout(TIME_TO_ASK);
        match http.serve_connection(TokioIo::new(stream), service).await {
            Err(error) if error.is_timeout() => Err("too_slow"),
            Err(error) if error.is_parse_too_large() => Err("too_large"),
            Err(error) if error.is_parse() => Err("malformed"),
            // A client may leave when it likes.
            Ok(()) | Err(_) => Ok(()),
        }
    }
}

pub fn as_object<S: Serializer>(labels: &Labels, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(labels.iter().map(|(name, value)| (&**name, &**value)))
}

fn as_time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
