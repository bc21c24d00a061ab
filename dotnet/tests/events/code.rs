//! The code map, on made-up events and on a recording of .NET 11.

use awaitscope_dotnet::code::{CodeMap, MethodId, PROVIDER, RUNDOWN_PROVIDER, Tier};
use awaitscope_dotnet::nettrace::{Event, EventKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::recording::Recording;
use crate::support::writer::{fields, utf16};

const LOAD: (&str, u32) = (PROVIDER, 143);
const UNLOAD: (&str, u32) = (PROVIDER, 144);
const LIST: (&str, u32) = (RUNDOWN_PROVIDER, 144);

fn apply(map: &mut CodeMap, (provider, id): (&str, u32), time: u64, payload: &[u8]) {
    let kind = &EventKind {
        provider: provider.into(),
        id,
        version: 1,
        name: String::new(),
    };
    map.apply(&Event {
        kind,
        thread: 1,
        time,
        sorted: false,
        stack: None,
        payload,
    });
}

fn method(name: &str, start: u64, size: u32, tier: u32) -> Vec<u8> {
    let numbers = fields![name.len() as u64, 1u64, start, size, 0u32, tier << 7 | 8];
    [numbers, utf16("Type"), utf16(name), utf16("")].concat()
}

fn name(map: &CodeMap, address: u64, time: u64) -> &str {
    map.at(address, time).map_or("", |code| &code.name)
}

#[test]
fn an_address_that_is_reused_has_each_body_in_its_time() {
    let (old, middle, new) = (
        method("Old", 0x1000, 0x2000, 2),
        method("Middle", 0x1800, 0x100, 2),
        method("Newest!", 0x1800, 0x80, 2),
    );
    let events = [
        (UNLOAD, 10, &old),
        (LOAD, 20, &middle),
        (UNLOAD, 30, &middle),
        (LOAD, 40, &new),
        (LIST, 50, &new),
    ];
    // Events of different threads and sessions come in any order.
    for order in [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [4, 1, 3, 0, 2]] {
        let mut map = CodeMap::default();
        for (kind, time, payload) in order.map(|index| events[index]) {
            apply(&mut map, kind, time, payload);
        }
        let names = [5, 25, 45, 99].map(|time| name(&map, 0x1810, time));
        assert_eq!(names, ["Old", "Middle", "Newest!", "Newest!"], "{order:?}");
        assert_eq!([5, 15].map(|time| name(&map, 0x2fff, time)), ["Old", ""]);
        assert_eq!(map.bodies().count(), 3);

        map.forget_before(35);
        assert_eq!(map.bodies().count(), 1);
        assert!(map.of_method(MethodId(3)).is_empty());
    }
}

#[test]
fn listed_code_was_always_there_and_loaded_code_was_not() {
    let mut map = CodeMap::default();
    apply(&mut map, LIST, 50, &method("Listed", 0x1000, 0x10, 2));
    apply(&mut map, LOAD, 50, &method("New", 0x1010, 0x10, 2));
    let names = |time| [0xfff, 0x1000, 0x1010, 0x1020].map(|it| name(&map, it, time));
    assert_eq!(names(0), ["", "Listed", "", ""]);
    assert_eq!(names(50), ["", "Listed", "New", ""]);
}

/// The finalizer's thread unloads a dynamic method, and its events can be sent first.
#[test]
fn a_load_counts_that_comes_after_its_unload() {
    let body = method("Brief", 0x1000, 0x10, 2);
    for (load, expected) in [(20, ["", "Brief", ""]), (40, ["Brief"; 3])] {
        let mut map = CodeMap::default();
        apply(&mut map, UNLOAD, 30, &body);
        apply(&mut map, LOAD, load, &body);
        assert_eq!([15, 25, 45].map(|time| name(&map, 0x1000, time)), expected);
    }
}

#[test]
fn the_false_frame_of_a_replaced_method_is_dropped() {
    let mut map = CodeMap::default();
    apply(&mut map, LIST, 1, &method("Loop", 0x1000, 0x100, 3));
    apply(&mut map, LIST, 1, &method("Loop", 0x2000, 0x100, 5));
    apply(&mut map, LIST, 1, &method("Caller", 0x3000, 0x100, 3));
    for (walked, repaired, orphans) in [
        // .NET 8 to 10, .NET 11, and a walk that knew better.
        (
            vec![9, 0x2010, 0x106b, 0x3010],
            vec![9, 0x2010, 0x3010],
            vec![1],
        ),
        (vec![0x2010, 0x1fff, 0x3010], vec![0x2010, 0x3010], vec![0]),
        (vec![0x2010, 0x3010], vec![0x2010, 0x3010], vec![]),
        (vec![0x1010, 0x1020], vec![0x1010, 0x1020], vec![]),
    ] {
        let mut frames = walked;
        assert_eq!((map.repair(&mut frames, 5), frames), (orphans, repaired));
    }
}

#[test]
fn a_recording_of_11_has_every_tier_and_its_false_frames_go() {
    let recording = Recording::open("runtime-async");
    let map = recording.code();
    let burn = map.bodies().find(|code| code.name == "Burn").unwrap();
    assert_eq!(burn.module().unwrap().path, "/app/Library.dll");
    let bodies = map.of_method(burn.method);
    for tier in [
        Tier::Tier0,
        Tier::Tier0Instrumented,
        Tier::OnStackReplacement,
        Tier::Tier1,
    ] {
        let body = bodies.iter().find(|body| body.tier == tier).unwrap();
        assert!((body.start..body.start + 200).any(|it| body.il_offset(it) == Some(13)));
    }

    let mut repaired = 0;
    for mut sample in recording.samples() {
        let leaf = map.at(sample.frames[0], sample.time);
        let orphans = map.repair(&mut sample.frames, sample.time);
        if leaf.is_some_and(|leaf| leaf.tier == Tier::OnStackReplacement) {
            assert_eq!(orphans, [0]);
            assert_ne!(name(&map, sample.frames[1], sample.time), "Burn");
            repaired += 1;
        }
    }
    assert!(repaired > 500);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_events_give_only_bodies_that_hold_the_address(
        events in prop::collection::vec((
            prop::sample::select(vec![LOAD, UNLOAD, LIST, (PROVIDER, 152), (PROVIDER, 187), (PROVIDER, 190)]),
            any::<u64>(),
            prop::collection::vec(prop_oneof![6 => Just(0u8), 1 => Just(0xff), 1 => any::<u8>()], 30..70),
        ), 1..20),
    ) {
        let mut map = CodeMap::default();
        for (kind, time, payload) in &events {
            apply(&mut map, *kind, *time, payload);
        }
        for address in map.bodies().map(|body| body.start) {
            if let Some(found) = map.at(address, events[0].1) {
                prop_assert!(address - found.start < found.size.into());
                found.il_offset(address);
            }
        }
    }
}
