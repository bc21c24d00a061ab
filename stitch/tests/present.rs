//! Which frames are shown.

use awaitscope_stitch::Step::{Call, Respawned, Resumed, Spawn, Waiting};
use awaitscope_stitch::{Context, LogicalStack, Loss, Names, Role, Shown, Step, present};

/// An address is the names of its frames, with spaces between.
#[derive(Default)]
struct Spelled(Vec<&'static str>);

impl Names for Spelled {
    type Address = &'static str;
    type Frame = &'static str;

    fn frames(&mut self, address: &'static str, _suspended: bool) -> &[&'static str] {
        self.0 = address.split(' ').collect();
        &self.0
    }

    fn role(&self, frame: &str) -> Role {
        Role::of(frame)
    }

    fn same_function(&self, one: &str, other: &str) -> bool {
        one == other
    }
}

fn shown(context: Context, steps: &[Step<&'static str>]) -> String {
    let stack = LogicalStack {
        context,
        truncated: false,
        steps: steps.to_vec(),
    };
    let names = present(&stack, &mut Spelled::default())
        .into_iter()
        .filter_map(|shown| match shown {
            Shown::Marker(marker) => Some(marker.name()),
            code => code.frame(),
        });
    names.collect::<Vec<_>>().join(" ")
}

const JOINED: Context = Context::Joined { partial: false };
const WORKER: Step<&str> = Call(
    "clone3 start_thread tokio::runtime::task::raw::poll tokio::runtime::scheduler::multi_thread::worker::run",
);
const POLL: Step<&str> = Call("tokio::runtime::task::raw::poll std::panic::catch_unwind");
const CALLEE: Step<&str> = Call("awaitscope_sdk::callee core::ops::call_once awaitscope_sdk::poll");

#[test]
fn a_spawned_task_follows_its_spawner_directly() {
    let steps = [
        WORKER,
        POLL,
        Call("app::route awaitscope_sdk::spawn"),
        Spawn,
        CALLEE,
        Call("app::helper memcpy"),
    ];
    assert_eq!(shown(JOINED, &steps), "app::route app::helper memcpy");
}

#[test]
fn block_on_keeps_its_callers() {
    let steps = [Call(
        "main app::main tokio::runtime::Runtime::block_on core::pin::poll app::serve",
    )];
    assert_eq!(shown(Context::None, &steps), "main app::main app::serve");
}

#[test]
fn an_untraced_task_is_not_put_under_the_traced_one_that_polls_it() {
    let steps = [
        Call("app::route"),
        Spawn,
        CALLEE,
        Call("app::local_set"),
        POLL,
        Call("app::other"),
    ];
    assert_eq!(shown(JOINED, &steps), "app::other");
}

#[test]
fn the_executors_own_time_is_rooted_at_its_marker() {
    assert_eq!(
        shown(Context::None, &[WORKER, Call("futures::wake")]),
        "[executor] tokio::runtime::scheduler::multi_thread::worker::run futures::wake"
    );
    assert_eq!(
        shown(Context::None, &[WORKER, POLL, Call("free")]),
        "[executor] tokio::runtime::task::raw::poll std::panic::catch_unwind free"
    );
    assert_eq!(
        shown(Context::Dispatcher, &[Call("main app::pump")]),
        "[executor] main app::pump"
    );
}

#[test]
fn what_the_app_asks_of_the_executor_stays_under_the_app() {
    let steps = [
        WORKER,
        POLL,
        Call("app::route awaitscope_sdk::spawn tokio::runtime::schedule futex"),
    ];
    assert_eq!(
        shown(Context::None, &steps),
        "app::route awaitscope_sdk::spawn tokio::runtime::schedule futex"
    );
}

#[test]
fn the_resumed_function_is_shown_once_even_after_a_tail_call() {
    for calls in ["app::glue app::total app::hash", "app::hash"] {
        let steps = [
            Waiting("app::checkout"),
            Resumed("app::total"),
            CALLEE,
            Call(calls),
        ];
        assert_eq!(shown(JOINED, &steps), "app::checkout app::total app::hash");
    }
    assert_eq!(shown(JOINED, &[Resumed("app::total")]), "app::total");
}

#[test]
fn left_out_generations_are_marked() {
    let steps = [
        Call("app::route"),
        Spawn,
        Respawned,
        CALLEE,
        Call("app::again"),
        Spawn,
        CALLEE,
        Call("app::again"),
    ];
    assert_eq!(
        shown(JOINED, &steps),
        "app::route [respawned] app::again app::again"
    );
}

#[test]
fn a_lost_context_keeps_the_physical_stack() {
    assert_eq!(
        shown(Context::Lost(Loss::NoLane), &[POLL, Call("app::helper")]),
        "[async context lost] tokio::runtime::task::raw::poll std::panic::catch_unwind app::helper"
    );
}
