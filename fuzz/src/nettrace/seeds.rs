//! A real runtime's events, and made-up ones of tasks.

use std::collections::BTreeSet;

use super::writer::{self, DROP, PROVIDERS, SEQUENCE_POINT, STACK};
use crate::input::{fields, utf16};
use crate::script::step;
use crate::{methods, recordings};

pub fn seeds() -> Vec<Vec<u8>> {
    let recorded = recordings::file("lost-tail", "events.nettrace");
    let mut seeds = vec![tasks(), recorded[..3000].into(), writer::write(&tasks()).0];
    // One event of each kind.
    let (mut seen, mut scripts) = (BTreeSet::new(), PROVIDERS.map(|_| Vec::new()));
    for real in super::read([&*recorded]).events {
        let (id, version) = (real.kind.id as u8, real.kind.version as u8);
        if let Some(index) = PROVIDERS.iter().position(|it| *it == real.kind.provider)
            && real.payload.len() < 700
            && seen.insert((index, id))
        {
            scripts[index].extend(step(index as u8, &[&[id, version, 1, 10], &real.payload]));
        }
    }
    seeds.extend(scripts.into_iter().filter(|script| !script.is_empty()));
    let sample = [stack("Price Route"), event(4, 0, 1, &fields![2u32])].concat();
    seeds.push(sample.repeat(3));
    seeds
}

fn event(provider: u8, id: u8, thread: u8, payload: &[u8]) -> Vec<u8> {
    step(provider, &[&[id, 1, thread, 100], payload])
}

fn stack(leaf_first: &str) -> Vec<u8> {
    step(STACK, &[&methods::addresses(leaf_first)])
}

/// `total` awaits `WhenAll` of `price`, which awaits a delay, and of a delegate.
fn tasks() -> Vec<u8> {
    let (total, price, delay, all, delegate) = (1u32, 2u32, 3u32, 4u32, 5u32);
    let began = |task: u32, name: &str, at: &str| {
        [
            stack(at),
            event(0, 14, 1, &[fields![task], utf16(name)].concat()),
        ]
        .concat()
    };
    let awaits = |waiter: u32, task: u32, at: &str| {
        [
            stack(at),
            event(0, 10, 1, &fields![0u64, task, 2u32, waiter]),
        ]
        .concat()
    };
    let ended = |task: u32, at: &str| [stack(at), event(0, 15, 2, &fields![task])].concat();
    let runs = |task: u32| event(0, 17, 2, &fields![task, 2u32]);
    let notifies = |task: u32| event(0, 17, 2, &fields![task, 0u32]);
    let joins = |task: u32| event(0, 16, 2, &fields![task, 1u32]);
    let returns = |count| event(0, 18, 2, &[]).repeat(count);
    [
        began(delay, "Task.Delay", "Delay price total Route"),
        event(1, 150, 1, &fields![9u64, 1u32, 0u16, 0u32, 5u32]),
        began(price, "Async: <Price>d__1", "price total Route"),
        awaits(price, delay, "price total Route"),
        began(delegate, "Task: Route", "total Route"),
        event(0, 7, 1, &fields![0u64, delegate, 0u32, 0u32]),
        event(1, 30, 1, &fields![77u64]),
        began(all, "Task.WhenAll", "WhenAll total Route"),
        began(total, "Async: <Total>d__2", "total Route"),
        awaits(total, all, "total Route"),
        event(1, 31, 2, &fields![77u64]),
        runs(delegate),
        ended(delegate, "Route Context Run Pool"),
        returns(1),
        notifies(delegate),
        joins(all),
        returns(1),
        event(1, 151, 2, &fields![9u64, 1u32]),
        ended(delay, "Pool"),
        notifies(delay),
        runs(price),
        event(0, 12, 2, &[]),
        ended(price, "SetResult price Context box:price Pool"),
        notifies(price),
        joins(all),
        ended(all, "SetResult price Context box:price Pool"),
        notifies(all),
        runs(total),
        ended(
            total,
            "SetResult total Context box:total SetResult price Context box:price Pool",
        ),
        returns(5),
        step(SEQUENCE_POINT, &[]),
        step(DROP, &[&[1, 3]]),
        began(9, "Task.WhenAny", "total"),
    ]
    .concat()
}
