//! Other crates that keep track of tasks, each with one frame or span around a task.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use await_tree::{Config, InstrumentAwait, Registry};
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::variants::{Task, Variant};

/// The least that keeps tracing's spans: it has no layer that would print or send them.
pub fn prepare() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
}

pub struct AsyncBacktrace;

impl Variant for AsyncBacktrace {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        tokio::spawn(async_backtrace::location!().frame(task))
    }
}

pub struct Tracing;

impl Variant for Tracing {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        tokio::spawn(task.instrument(tracing::info_span!("task")))
    }
}

pub struct AwaitTree;

impl Variant for AwaitTree {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new(Config::default()));
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let root = REGISTRY.register(KEYS.fetch_add(1, Relaxed), "task");
        tokio::spawn(root.instrument(task.instrument_await("body")))
    }
}
