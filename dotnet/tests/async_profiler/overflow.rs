//! When memory runs short, each sample still comes back once, with its callers or with the reason.

use awaitscope_dotnet::async_profiler::{Message, PROVIDER, Sample, Stream};
use awaitscope_dotnet::nettrace::{Event, EventKind};

use crate::support::writer::{Writer, fields};
use crate::world::*;

const SAMPLED: &str = "Loop 0 Stub Price Hash";

/// A chain of `Price`, with as many callers as fit.
fn long_chain() -> String {
    format!("Price{}", " Deep".repeat(253))
}

#[test]
fn too_many_waiting_samples_are_let_go() {
    let mut world = World::new();
    let resume = world.resume(1, "Price Total");
    world.write(1, 100, &[RESET, resume]);
    let deep = format!("{SAMPLED}{}", " Hash".repeat(4000));
    let frames: Vec<_> = deep.rsplit(' ').map(|it| world.address(it)).collect();
    let mut reasons = Vec::new();
    for time in 0..1100 {
        world.joiner.push_sample(Sample {
            thread: 1,
            time: SECOND + time,
            frames: frames.clone(),
            whole: true,
            tag: (),
        });
        world.joiner.advance(SECOND, |joined| {
            reasons.push(joined.reason.map(|reason| reason.name()));
        });
    }
    assert!(reasons.len() > 1000 && reasons.iter().all(|it| *it == Some("overflow")));
    let rest = world.settle();
    assert_eq!(reasons.len() + rest.len(), 1100);
    assert!(rest.iter().all(|it| it.starts_with(".. Total Price Hash")));
}

#[test]
fn a_thread_with_too_long_a_past_loses_the_past_alone() {
    let mut world = World::new();
    let (early, late) = (
        world.resume(1, "Price Early"),
        world.resume(2, "Price Late"),
    );
    world.write(1, 100, &[RESET, early]);
    world.sample(1, 150, SAMPLED);
    world.write(1, 200, &[COMPLETE]);
    let busy = [world.resume(3, &long_chain()), SUSPEND];
    for round in 1..=30_000 {
        world.write(1, 1000 * round, &busy);
    }
    world.write(1, SECOND, &[late]);
    world.sample(1, SECOND + 1, SAMPLED);
    assert_eq!(world.settle(), ["overflow", ".. Late Price Hash"]);
}

#[test]
fn too_many_suspended_contexts_cost_the_oldest_their_ancestors() {
    let mut world = World::new();
    let route = world.resume(1, &long_chain());
    world.write(1, 100, &[RESET, RETURNED, create(0, 1), route]);
    let last = 30_000;
    for context in 2..=last {
        world.write(1, 1000 * context, &[create(1, context)]);
    }
    assert!(world.joiner.stats().evicted_contexts > 1000);
    for (thread, context) in [(2, 2), (3, last)] {
        let resume = world.resume(context, "Price Total");
        world.write(thread, SECOND, &[RESET, resume]);
        world.sample(thread, SECOND + 1, SAMPLED);
    }
    let mut stacks = world.settle();
    stacks.sort_by_key(String::len);
    assert_eq!(stacks[0], ".. Total Price Hash");
    assert!(stacks[1].ends_with("Deep Price? > Total Price Hash"));
}

#[test]
fn of_too_many_threads_the_quietest_are_forgotten() {
    let mut world = World::new();
    let records = [RESET, world.resume(1, "Price Total")];
    let last = 40_000;
    for thread in 1..=last {
        world.write(thread, 10 * thread, &records);
    }
    assert!(world.joiner.last_loss().is_some());
    world.sample(1, SECOND, SAMPLED);
    world.sample(last, SECOND, SAMPLED);
    let mut stacks = world.settle();
    stacks.sort();
    assert_eq!(stacks, [".. Total Price Hash", "records_lost"]);
}

#[test]
fn too_many_nested_dispatchers_break_their_thread_alone() {
    let mut world = World::new();
    let resume = world.resume(1, "Price Total");
    world.write(2, 100, &[RESET, resume.clone()]);
    world.write(1, 100, &[RESET]);
    world.write(1, 1000, &vec![resume; 600]);
    assert_eq!(world.joiner.stats().broken_threads, 1);
    world.sample(1, SECOND, SAMPLED);
    world.sample(2, SECOND, SAMPLED);
    let mut stacks = world.settle();
    stacks.sort();
    assert_eq!(stacks, [".. Total Price Hash", "records_lost"]);
}

#[test]
fn too_many_unsorted_buffers_are_taken_at_once() {
    let mut world = World::new();
    let kind = &EventKind {
        provider: PROVIDER.into(),
        id: 1,
        version: 0,
        name: "AsyncEvents".into(),
    };
    // What they hold does not matter, and a malformed one is quickly done with.
    let payload = &[fields![60_000u32], vec![0; 60_000]].concat();
    let mut writer = Writer::new(1);
    for time in 0..1200 {
        writer.event(&Event {
            kind,
            thread: 1,
            time: SECOND + time,
            sorted: false,
            stack: None,
            payload,
        });
    }
    let mut stream = Stream::default();
    stream.push(&writer.end(), &mut world.joiner).unwrap();
    assert!((50..200).contains(&world.joiner.stats().buffers));
    world.joiner.push_message(Message::Dropped(u64::MAX));
    world.joiner.push_message(Message::Dropped(1));
    world.settle();
    let stats = world.joiner.stats();
    assert_eq!((stats.buffers, stats.dropped_events), (1200, u64::MAX));
}
