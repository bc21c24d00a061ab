//! Runs a plan.

use std::time::Duration;

use awaitscope_sdk::{frame, spawn, spawn_blocking, traced};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::diary::Call;
use super::names::Boxed;
use super::plans::{Construct, Plan};

#[derive(Clone, Copy)]
pub struct Pace {
    pub unit: Duration,
    /// How long each function computes, before and after its construct.
    pub burns: u32,
}

pub fn call(plan: &'static Plan, call: Call, pace: Pace) -> Boxed {
    (plan.name.wrap)(Box::pin(async move {
        call.start();
        compute(plan, pace);
        perform(plan, &call, pace).await;
        compute(plan, pace);
    }))
}

fn compute(plan: &Plan, pace: Pace) {
    (0..pace.burns).for_each(|_| (plan.name.compute)());
}

#[frame]
async fn perform(plan: &'static Plan, this: &Call, pace: Pace) {
    let unawaited = |index: usize| {
        let child = &plan.children[index];
        call(child, this.child(child), pace)
    };
    let child = |index| {
        let future = unawaited(index);
        this.await_children();
        future
    };
    let all = 0..plan.children.len();
    match plan.construct {
        Construct::Sleep(units) => sleep(pace.unit * units).await,
        Construct::Await => {
            for index in all {
                child(index).await;
            }
        }
        Construct::Join => _ = tokio::join!(child(0), child(1)),
        Construct::Select => tokio::select! {
            () = child(0) => {}
            () = child(1) => {}
        },
        Construct::Timeout(units) => _ = timeout(pace.unit * units, child(0)).await,
        Construct::Unordered => {
            let mut branches = FuturesUnordered::from_iter(all.map(child));
            while branches.next().await.is_some() {}
        }
        Construct::Spawn => {
            for task in Vec::from_iter(all.map(|index| spawn(child(index)))) {
                task.await.unwrap();
            }
        }
        Construct::JoinHandles => _ = tokio::join!(spawn(child(0)), spawn(child(1))),
        Construct::JoinHandleAndCall => _ = tokio::join!(spawn(child(0)), child(1)),
        Construct::AwaitLater(units) => {
            let task = spawn(unawaited(0));
            sleep(pace.unit * units).await;
            this.await_children();
            task.await.unwrap();
        }
        Construct::Detach(units) => {
            spawn(unawaited(0));
            sleep(pace.unit * units).await;
        }
        Construct::Abort(units) => {
            let task = spawn(unawaited(0));
            sleep(pace.unit * units).await;
            task.abort();
            this.await_children();
            _ = task.await;
        }
        Construct::JoinSet => {
            let mut set = JoinSet::new();
            for index in all {
                set.spawn(traced(child(index)));
            }
            while set.join_next().await.is_some() {}
        }
        Construct::LocalSet => {
            _ = tokio::join!(spawn_local(traced(child(0))), spawn_local(traced(child(1))));
        }
        Construct::Untraced => tokio::spawn(child(0)).await.unwrap(),
        Construct::Blocking(units) => {
            let work = move || {
                compute(plan, pace);
                std::thread::sleep(pace.unit * units);
            };
            spawn_blocking(work).await.unwrap();
        }
        Construct::BlockOn | Construct::InnerRuntime => {
            let future = child(0);
            let work = move || match plan.construct {
                Construct::BlockOn => Handle::current().block_on(future),
                _ => (Builder::new_current_thread().enable_time().build())
                    .unwrap()
                    .block_on(future),
            };
            spawn_blocking(work).await.unwrap();
        }
    }
}
