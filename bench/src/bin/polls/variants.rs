//! The ways to spawn a task.

use tokio::task::JoinHandle;

pub trait Task: Future<Output = ()> + Send + 'static {}

impl<F: Future<Output = ()> + Send + 'static> Task for F {}

pub trait Variant: 'static {
    fn spawn(task: impl Task) -> JoinHandle<()>;
}

/// Two copies show how much of a difference is chance.
pub struct Bare<const COPY: u8>;

impl<const COPY: u8> Variant for Bare<COPY> {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        tokio::spawn(task)
    }
}

pub struct Spawn;

impl Variant for Spawn {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        awaitscope_sdk::spawn(task)
    }
}

pub struct Frame;

impl Variant for Frame {
    fn spawn(task: impl Task) -> JoinHandle<()> {
        awaitscope_sdk::spawn(named(task))
    }
}

#[awaitscope_sdk::frame]
async fn named(task: impl Task) {
    task.await;
}
