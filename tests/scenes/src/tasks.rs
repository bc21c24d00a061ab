//! tokio programs. Each leaf is reached by one logical path alone.

use awaitscope_sdk::{spawn, spawn_blocking, traced};
use tokio::task::{JoinSet, yield_now};

/// The SDK walks the stacks of this many spawns without being asked.
const START_UP_WALKS: usize = 1024;

leaves!(in_grandchild in_blocking in_set in_plain_task in_survivor in_destructor in_veteran in_respawn in_long_poll);

pub fn play(scene: &str) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .build();
    runtime.expect("threads can be started").block_on(async {
        match scene {
            "generations" => repeat(ancestor).await,
            "accidents" => {
                std::panic::set_hook(Box::new(|_| {}));
                repeat(accidents).await;
            }
            "plain" => repeat(plain_spawner).await,
            "polls" => repeat(chatter).await,
            "veteran" => {
                for _ in 0..START_UP_WALKS {
                    spawn(async {});
                }
                spawn(recruiter());
            }
            "long-poll" => start_long_poll(),
            "respawn" => {
                crate::ready();
                respawn();
            }
            _ => panic!("there is no scene {scene}"),
        }
        std::future::pending::<()>().await;
    });
}

async fn repeat(round: impl AsyncFn()) {
    crate::ready();
    loop {
        round().await;
    }
}

fn often(leaf: fn()) {
    (0..10).for_each(|_| leaf());
}

async fn ancestor() {
    through_a_helper().await;
}

async fn through_a_helper() {
    spawn(child()).await.unwrap();
}

async fn child() {
    yield_now().await;
    spawn(grandchild()).await.unwrap();
    spawn_blocking(|| often(in_blocking)).await.unwrap();
    let mut set = JoinSet::new();
    set.spawn(traced(member()));
    set.join_all().await;
}

async fn grandchild() {
    yield_now().await;
    often(in_grandchild);
}

async fn member() {
    often(in_set);
}

/// Threads must be in order after a task has panicked or was cancelled on them.
async fn accidents() {
    assert!(spawn(async { panic!() }).await.is_err());
    let (started, has_started) = std::sync::mpsc::channel();
    let doomed = spawn(async move {
        let _costly = Costly;
        started.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    has_started.recv().unwrap();
    doomed.abort();
    assert!(doomed.await.is_err());
    after_accidents().await;
}

struct Costly;

impl Drop for Costly {
    fn drop(&mut self) {
        often(in_destructor);
    }
}

async fn after_accidents() {
    spawn(async { often(in_survivor) }).await.unwrap();
    plain_spawner().await;
}

async fn plain_spawner() {
    tokio::spawn(plain_task()).await.unwrap();
}

async fn plain_task() {
    often(in_plain_task);
}

/// Writes records as fast as a thread can.
async fn chatter() {
    spawn(async {
        for _ in 0..500 {
            traced(async {}).await;
        }
        in_survivor();
    })
    .await
    .unwrap();
}

async fn recruiter() {
    spawn(veteran());
}

async fn veteran() {
    crate::ready();
    loop {
        often(in_veteran);
        yield_now().await;
    }
}

#[inline(never)]
fn start_long_poll() {
    spawn(long_poll());
}

async fn long_poll() {
    crate::ready();
    loop {
        in_long_poll();
    }
}

#[inline(never)]
fn respawn() {
    spawn(async {
        in_respawn();
        respawn();
    });
}
