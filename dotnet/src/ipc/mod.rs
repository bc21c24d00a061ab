//! A client of the diagnostics socket, which every runtime opens unless it is told not to.
//!
//! ```no_run
//! use awaitscope_dotnet::ipc::{Client, Provider, Rundown, Tracing};
//! use tokio::io::AsyncReadExt;
//!
//! # async fn example(pid: u32) -> Result<(), Box<dyn std::error::Error>> {
//! let provider = Provider::new("Microsoft-Windows-DotNETRuntime", 0x20018, 5);
//! let tracing = Tracing::new([provider]).rundown(Rundown::USUAL);
//! let mut session = Client::attach(pid).await?.trace(tracing).await?;
//! session.stop_when(tokio::time::sleep(std::time::Duration::from_secs(1)));
//! let mut nettrace = Vec::new();
//! session.read_to_end(&mut nettrace).await?;
//! # Ok(()) }
//! ```
//!
//! **Strategy.** A connection carries one command. [`Client::attach`] opens the socket inside the
//! target's own root; a [`Listener`] lets runtimes connect to us before they run any managed code.
//! Versions are never compared: the oldest command that says what is wanted goes first, and
//! "unknown command" gives up one wish at a time.
//!
//! **Assumptions.** Linux 5.6, for `openat2`. The runtime serves all commands on one thread, so a
//! stop that nobody reads the events of would block every tool: [`Session`] only stops while it is
//! read, or by closing its stream. A [`Watchdog`] does that for a process that is killed or stopped.
//!
//! **Gaps.** A runtime that inherits [`Listener::variable`] and starts after the listener is closed
//! waits for ever. Sessions that write to `user_events` are not offered.

mod client;
mod connection;
mod error;
mod gc_mode;
mod hook;
mod locate;
mod process_info;
mod reverse;
mod session;
mod tracing;
mod watchdog;
mod wire;

pub use client::Client;
pub use error::IpcError;
pub use gc_mode::GcMode;
pub use process_info::ProcessInfo;
pub use reverse::{Listener, Suspended};
pub use session::Session;
pub use tracing::{EventFilter, GaveUp, Provider, Rundown, RundownFallback, Tracing};
pub use watchdog::{Ticket, Watchdog};
