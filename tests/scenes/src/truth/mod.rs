//! `scenes truth RUNTIME MODE [SEED]` runs tokio's constructs, or random graphs of them, once it
//! has read a line. Then it states their true stacks and waits, and prints `end`.
//!
//! Each call is handed its caller as an argument and notes its own times, so the statements owe
//! nothing to the SDK.

mod diary;
mod names;
mod perform;
mod plans;

use std::time::Duration;

use awaitscope_sdk::{spawn, traced};
use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_local};

use self::perform::Pace;
use self::plans::{Construct, Plan};

pub fn play(arguments: &[String]) {
    let mut builder = match arguments[0].as_str() {
        "multi-thread" => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    let states_waits = arguments[1] == "wait";
    let (rounds, unit, burns) = match states_waits {
        true => (1, Duration::from_millis(80), 0),
        false => (16, Duration::from_millis(2), 12),
    };
    let plans = match arguments.get(2) {
        Some(seed) => plans::random(seed.parse().expect("the seed is a number")),
        None => plans::each_construct(),
    };
    let plans = &*plans.leak();
    println!("ready");
    for _ in std::io::stdin().lines() {
        for _ in 0..rounds {
            LocalSet::new().block_on(&runtime, round(plans, Pace { unit, burns }));
        }
        for (row, plan) in plans {
            println!("plan\t{row}\t{}", plan.outline());
        }
        diary::state(states_waits);
        println!("end");
    }
}

async fn round(plans: &'static [(&str, Plan)], pace: Pace) {
    for (row, plan) in plans {
        let root = perform::call(plan, diary::Call::root(row, plan), pace);
        match plan.construct {
            Construct::LocalSet => spawn_local(traced(root)),
            _ => spawn(root),
        };
    }
    while !diary::have_all_ended() {
        tokio::time::sleep(pace.unit).await;
    }
}
