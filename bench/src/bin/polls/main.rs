//! A tokio app that does nothing but poll or spawn, on the runtime that the argument names.
//!
//! Each line of input is `WORK VARIANT COUNT`. The answer is the CPU time for one of those `COUNT`,
//! in nanoseconds.

#[path = "../../clock.rs"]
mod clock;
#[cfg(feature = "peer")]
mod peers;
mod variants;

use std::future::pending;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;

use self::clock::cpu_nanoseconds;
use self::variants::{Bare, Frame, Spawn, Variant};

const TASKS_AT_ONCE: u32 = 100;

async fn polls<V: Variant>(count: u32) {
    let task = || async move {
        for _ in 0..count / TASKS_AT_ONCE {
            yield_now().await;
        }
    };
    for task in Vec::from_iter((0..TASKS_AT_ONCE).map(|_| V::spawn(task()))) {
        task.await.unwrap();
    }
}

async fn spawns<V: Variant>(count: u32) {
    let mut tasks = Vec::new();
    for _ in 0..count / TASKS_AT_ONCE {
        tasks.extend((0..TASKS_AT_ONCE).map(|_| V::spawn(async {})));
        for task in tasks.drain(..) {
            task.await.unwrap();
        }
    }
}

/// Leaves `count` tasks that wait for ever, and their spawner, which waits for the last of them.
async fn park<V: Variant>(count: u32) {
    let (sender, all_have_run) = oneshot::channel();
    V::spawn(async move {
        for spawned in 1..count {
            V::spawn(pending());
            if spawned % TASKS_AT_ONCE == 0 {
                yield_now().await;
            }
        }
        let last = V::spawn(async {
            sender.send(()).unwrap();
            pending().await
        });
        last.await.unwrap();
    });
    all_have_run.await.unwrap();
}

fn run<V: Variant>(runtime: &Runtime, work: &str, count: u32) {
    let _inside = runtime.enter();
    let task = match work {
        "polls" => V::spawn(polls::<V>(count)),
        "spawns" => V::spawn(spawns::<V>(count)),
        "park" => V::spawn(park::<V>(count)),
        _ => panic!("there is no work {work}"),
    };
    runtime.block_on(task).unwrap();
}

fn main() {
    let runtime = match std::env::args().nth(1).as_deref() {
        Some("default") => Runtime::new(),
        Some("worker") => (Builder::new_multi_thread().worker_threads(1).enable_all()).build(),
        _ => Builder::new_current_thread().build(),
    };
    let runtime = runtime.unwrap();
    #[cfg(feature = "peer")]
    peers::prepare();
    println!("ready");
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let [work, variant, count] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line:?} is not WORK VARIANT COUNT");
        };
        let run = match variant {
            "bare" => run::<Bare<0>>,
            "bare-again" => run::<Bare<1>>,
            "spawn" => run::<Spawn>,
            "frame" => run::<Frame>,
            #[cfg(feature = "peer")]
            "async-backtrace" => run::<peers::AsyncBacktrace>,
            #[cfg(feature = "peer")]
            "tracing" => run::<peers::Tracing>,
            #[cfg(feature = "peer")]
            "await-tree" => run::<peers::AwaitTree>,
            _ => panic!("there is no variant {variant}"),
        };
        let (count, start) = (count.parse().unwrap(), cpu_nanoseconds());
        run(&runtime, work, count);
        println!("{}", (cpu_nanoseconds() - start) / f64::from(count));
    }
}
