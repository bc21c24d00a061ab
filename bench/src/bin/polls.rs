//! Tasks that do nothing but yield, on the runtime that the argument names. Each line of input names
//! a variant, which then runs; the answer is the CPU time for a poll, in nanoseconds.

use awaitscope_sdk::frame;
use tokio::runtime::{Builder, Runtime};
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

fn cpu_nanoseconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn main() {
    let runtime = match std::env::args().nth(1).as_deref() {
        Some("default") => Runtime::new(),
        _ => Builder::new_current_thread().build(),
    };
    let runtime = runtime.unwrap();
    println!("ready");
    for variant in std::io::stdin().lines().map(Result::unwrap) {
        let start = cpu_nanoseconds();
        runtime.block_on(async {
            for task in Vec::from_iter((0..TASKS).map(|task| spawn(&variant, task))) {
                task.await.unwrap();
            }
        });
        println!("{}", (cpu_nanoseconds() - start) / f64::from(TASKS * POLLS));
    }
}
