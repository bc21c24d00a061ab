//! Tasks that do nothing but yield. Each line of input names a variant, which then runs on one
//! thread; the answer is that thread's CPU time for a poll, in nanoseconds.

use awaitscope_sdk::frame;
use tokio::task::{JoinHandle, yield_now};

const TASKS: u32 = 100;
const POLLS: u32 = 10_000;

async fn plain() {
    for _ in 0..POLLS {
        yield_now().await;
    }
}

#[frame]
async fn named() {
    for _ in 0..POLLS {
        yield_now().await;
    }
}

#[cfg(feature = "peer")]
fn spawn_in_tree(task: u32) -> JoinHandle<()> {
    use std::sync::LazyLock;

    use await_tree::{Config, InstrumentAwait, Registry};

    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new(Config::default()));
    tokio::spawn(REGISTRY.register(task, "task").instrument(async {
        for _ in 0..POLLS {
            yield_now().instrument_await("yield").await;
        }
    }))
}

fn spawn(variant: &str, task: u32) -> JoinHandle<()> {
    match variant {
        "bare" => tokio::spawn(plain()),
        "spawn" => awaitscope_sdk::spawn(plain()),
        "frame" => awaitscope_sdk::spawn(named()),
        #[cfg(feature = "peer")]
        "await-tree" => spawn_in_tree(task),
        _ => panic!("task {task} has no variant {variant}"),
    }
}

fn thread_nanoseconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    println!("ready");
    for variant in std::io::stdin().lines().map(Result::unwrap) {
        let start = thread_nanoseconds();
        runtime.block_on(async {
            for task in Vec::from_iter((0..TASKS).map(|task| spawn(&variant, task))) {
                task.await.unwrap();
            }
        });
        println!(
            "{}",
            (thread_nanoseconds() - start) / f64::from(TASKS * POLLS)
        );
    }
}
