//! Cases that the recordings do not hold.

use awaitscope_dotnet::async_profiler::PROVIDER;
use awaitscope_dotnet::async_profiler::{Decoder, Message, Record, Stream};
use awaitscope_dotnet::nettrace::{Event, EventKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::writer::{Writer, fields, varint};
use crate::world::*;

fn metadata_head(ticks_per_second: u64) -> Vec<u8> {
    [varint(ticks_per_second), vec![1, 1, 1, 32]].concat()
}

#[test]
fn the_preview_layout_joins_through_its_table_of_wrappers() {
    let mut world = World::new();
    let table = (0..32).flat_map(|slot| varint(0x7000 + 0x20 * slot));
    let metadata = [metadata_head(SECOND), table.collect()].concat();
    world.write_bare(1, 1, &[(13, metadata)]);
    let mut callstack = |id, context, chain: &str| {
        let head = vec![2, 0, chain.split(' ').count() as u8, context];
        (id, [head, world.frames(chain, true)].concat())
    };
    let parent = [
        (11, vec![]),
        (1, vec![5]),
        (2, vec![5]),
        callstack(7, 5, "Route"),
        (1, vec![6]),
        callstack(6, 6, "Price Total"),
        (3, vec![]),
        callstack(8, 5, "Route"),
        (14, vec![1, 1]),
    ];
    let child = [(11, vec![]), callstack(7, 6, "Price Total")];
    world.write_bare(1, 50, &parent);
    world.write_bare(2, 100, &child);
    world.sample(2, 110, "Loop 0x700d Stub Price Hash");
    world.sample(2, 120, "Loop 0x702d Stub Total Hash");
    let stacks = ["Route? > Total Price Hash", "Route? > Total Hash"];
    assert_eq!(world.settle(), stacks);
    assert_eq!(world.joiner.stats().malformed_buffers, 0);
}

#[test]
fn the_metadata_tells_the_clock_and_how_to_skip_what_is_new() {
    let payload = [metadata_head(1000), vec![3, 22, 1, 2, 20, 2, 1, 99, 1, 2]].concat();
    let metadata = (22, [fields![payload.len() as u16], payload].concat());
    let later = buffer(1, 7, &[(99, vec![1, 0, 0xff]), (20, vec![2, 8, 9])]);
    let mut decoder = Decoder::default();
    assert!(decoder.decode(&later).is_err());
    decoder.decode(&buffer(1, 1, &[metadata])).unwrap();
    let records = [(6_000_000, Record::Other), (7_000_000, Record::Reset)];
    assert_eq!(decoder.decode(&later).unwrap().records, records);
}

#[test]
fn after_a_long_unwind_the_sampled_method_settles_the_page() {
    let join = |tail: &str, sample: &str| {
        let mut world = World::new();
        let chain = format!("{}{tail}", "Fail ".repeat(40));
        let resume = world.resume(1, &chain);
        world.write(
            1,
            100,
            &[RESET, create(0, 1), resume, WRAPPED, (5, vec![40])],
        );
        world.sample(1, 110, sample);
        world.settle().remove(0)
    };
    let steps = format!("Guard {}Root", "Step ".repeat(31));
    let expected = format!("Root {}Guard Hash", "Step ".repeat(31));
    assert_eq!(join(&steps, "Loop 8 Stub Guard Hash"), expected);
    assert_eq!(join(&steps, "Loop 8 Stub Root Hash"), "Root Hash");
    assert_eq!(join(&steps, "Loop 8 Stub Step Hash"), "frame_mismatch");
    let recursion = ["Fail"; 33].join(" ");
    assert_eq!(join(&recursion, "Loop 8 Stub Fail Hash"), "ambiguous");
}

#[test]
fn evidence_that_disagrees_gives_no_callers() {
    let mut world = World::new();
    let resume = world.resume(1, "Price Total Route");
    world.write(1, 100, &[RESET, create(0, 1), resume, RETURNED]);
    for (time, stack, expected) in [
        (50, "Loop 1 Stub Total Hash", "not_recorded"),
        (110, "Loop 1 Stub Total Hash", "Route Total Hash"),
        (110, "Loop 2 Stub Route Hash", "frame_mismatch"),
        (110, "Loop 1 Stub Price Hash", "frame_mismatch"),
        // A method with no frame hides its caller from a walk by frame pointers.
        (110, "Loop 1 Stub Frameless Hash", "Route Frameless Hash"),
        (
            110,
            "Loop 1 Stub Total Loop 1 Stub Total Hash",
            "depth_mismatch",
        ),
        (110, "Dispatcher box:total total Hash", "depth_mismatch"),
        (110, "Loop 1 Stub Total box:old old Hash", "not_recorded"),
        (110, "Loop Stub Total Hash", "not_recorded"),
        (110, "Main Loop", "Dispatcher"),
        (110, "Main Hash", "None"),
    ] {
        world.sample(1, time, stack);
        assert_eq!(world.settle(), [expected], "{stack}");
    }
}

#[test]
fn a_method_of_another_chain_gets_no_callers() {
    let mut world = World::new();
    let (first, second) = (world.resume(1, "Search"), world.resume(2, "Price Checkout"));
    world.write(1, 100, &[RESET, create(0, 1), first]);
    world.write(1, 200, &[COMPLETE, second]);
    world.sample(1, 150, "Loop 0 Stub Search Hash");
    world.sample(1, 250, "Loop 0 Stub Search Hash");
    assert!(world.settle().contains(&"frame_mismatch".into()));

    let machines = world.resume(3, "price checkout");
    world.write(1, 300, &[COMPLETE, machines]);
    world.sample(1, 350, "Dispatcher box:search search Hash");
    assert_eq!(world.settle(), ["frame_mismatch"]);
}

#[test]
fn a_sample_waits_for_its_own_thread_and_for_its_creator() {
    let mut world = World::new();
    let (parent, child) = (world.resume(1, "Route"), world.resume(2, "Price"));
    world.sample(2, 5 * SECOND, "Loop 0 Stub Price Hash");
    world.write(3, 6 * SECOND, &[RESET]);
    world.write(2, 4 * SECOND, &[RESET, child]);
    assert!(world.advance(7 * SECOND).is_empty());
    world.write(2, 7 * SECOND, &[COMPLETE]);
    assert!(world.advance(8 * SECOND).is_empty());
    world.write(
        1,
        SECOND,
        &[RESET, create(0, 1), parent, create(1, 2), SUSPEND],
    );
    assert_eq!(world.advance(9 * SECOND), ["Route? > Price Hash"]);

    let old = world.resume(9, "Old");
    world.write(2, 10 * SECOND, &[old]);
    world.sample(2, 11 * SECOND, "Loop 0 Stub Old Hash");
    assert!(world.advance(12 * SECOND).is_empty());
    world.joiner.push_message(Message::Flushed(12 * SECOND));
    assert_eq!(world.advance(13 * SECOND), [".. Old Hash"]);

    world.sample(2, 14 * SECOND, "Loop 0 Stub Old Hash");
    assert!(world.advance(15 * SECOND).is_empty());
    assert_eq!(world.advance(60 * SECOND), ["records_late"]);
}

#[test]
fn after_a_loss_a_thread_is_believed_from_its_next_reset() {
    let mut world = World::new();
    let resume = world.resume(1, "Price Route");
    world.write(1, 100, &[RESET, create(0, 1), resume.clone()]);
    world.joiner.push_message(Message::Dropped(1));
    world.write(1, 200, &[SUSPEND, resume.clone()]);
    world.write(1, 300, &[RESET, resume]);
    for time in [150, 250, 350] {
        world.sample(1, time, "Loop 0 Stub Price Hash");
    }
    let expected = ["records_lost", "records_lost", "Route Price Hash"];
    assert_eq!(world.settle(), expected);
}

#[test]
fn buffers_that_other_threads_have_flushed_are_put_in_order() {
    let mut world = World::new();
    let kind = &EventKind {
        provider: PROVIDER.into(),
        id: 1,
        version: 1,
        name: String::new(),
    };
    let mut resume = |context, chain| {
        let (id, payload) = world.resume(context, chain);
        (id, [fields![payload.len() as u16], payload].concat())
    };
    let first = buffer(1, 100, &[RESET, resume(1, "Price Search")]);
    let second = buffer(1, 200, &[COMPLETE, resume(2, "Price Checkout")]);
    let mut writer = Writer::new(1);
    for (thread, time, bytes) in [(1, 210, second), (2, 110, first)] {
        writer.event(&Event {
            kind,
            thread,
            time,
            sorted: false,
            stack: None,
            payload: &[fields![bytes.len() as u32], bytes].concat(),
        });
    }
    Stream::default()
        .push(&writer.end(), &mut world.joiner)
        .unwrap();
    world.sample(1, 150, "Loop 0 Stub Price Hash");
    world.sample(1, 250, "Loop 0 Stub Price Hash");
    let expected = [".. Search Price Hash", ".. Checkout Price Hash"];
    assert_eq!(world.settle(), expected);
}

#[test]
fn with_no_count_only_the_root_of_a_creator_is_sure() {
    let mut world = World::new();
    let (parent, child) = (
        world.resume(1, "Price Total Route"),
        world.resume(2, "Child"),
    );
    world.write(
        1,
        100,
        &[RESET, create(0, 1), parent, create(1, 2), SUSPEND, child],
    );
    world.sample(1, 110, "Loop 0 Stub Child Hash");
    assert_eq!(world.settle(), [".. Route? > Child Hash"]);
}

#[test]
fn a_creator_is_at_its_next_await_only_if_it_is_seen_to_suspend() {
    for (after, expected) in [
        (vec![SUSPEND], "Route Total+ > Child Hash"),
        (vec![RETURNED, SUSPEND], "Route Total? > Child Hash"),
        (vec![(5, vec![1]), SUSPEND], "Route Total? > Child Hash"),
        (vec![RESET, SUSPEND], "Route Total? > Child Hash"),
        (vec![], "Route Total? > Child Hash"),
    ] {
        let mut world = World::new();
        let parent = world.resume(1, "Price Total Route");
        let child = world.resume(2, "Child");
        let before = vec![RESET, create(0, 1), parent, RETURNED, create(1, 2)];
        world.write(1, 50, &[before, after].concat());
        world.write(2, 100, &[RESET, child]);
        world.sample(2, 110, "Loop 0 Stub Child Hash");
        assert_eq!(world.settle(), [expected]);
    }
}

#[test]
fn callers_that_register_late_are_appended_and_shown_once() {
    let mut world = World::new();
    let (parent, child) = (world.resume(1, "route"), world.resume(2, "price"));
    let (_, callers) = world.resume(2, "total route");
    world.write(
        1,
        50,
        &[RESET, create(0, 1), parent, create(1, 2), MACHINE_COMPLETE],
    );
    world.write(2, 100, &[RESET, child]);
    world.write(2, 200, &[MACHINE_RETURNED, (19, callers)]);
    world.sample(2, 150, "Dispatcher box:price price Hash");
    world.sample(2, 250, "Dispatcher box:price price box:total total Hash");
    assert_eq!(world.settle(), ["route? > price Hash", "route total Hash"]);
}

#[test]
fn endless_generations_stay_bounded_and_keep_their_root() {
    let mut world = World::new();
    let root = world.resume(1, "Root");
    world.write(1, 100, &[RESET, create(0, 1), root, create(1, 2), COMPLETE]);
    for context in 2..20_000 {
        let (resume, time) = (world.resume(context, "Again"), context * SECOND / 100);
        world.write(1, time, &[resume, create(context, context + 1), COMPLETE]);
        world.advance(time);
    }
    let last = world.resume(20_000, "Again");
    world.write(1, 201 * SECOND, &[last]);
    world.sample(1, 202 * SECOND, "Loop 0 Stub Again Hash");
    assert_eq!(world.settle(), ["Root? > [respawned] Again? > Again Hash"]);
}

fn any_record() -> impl Strategy<Value = (u8, u64, u64, Vec<u8>)> {
    let id = prop::sample::select(vec![
        1, 3, 4, 5, 7, 7, 10, 13, 14, 15, 16, 18, 19, 20, 21, 22,
    ]);
    let number = prop_oneof![4 => 0..4u64, 1 => any::<u32>().prop_map(u64::from)];
    (
        id,
        number,
        0..4u64,
        prop::collection::vec(any::<u8>(), 0..12),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_records_give_each_sample_back_once(
        buffers in prop::collection::vec((any::<u64>(), prop::collection::vec(any_record(), 1..40)), 1..4),
        stacks in prop::collection::vec(prop::collection::vec(0..9usize, 1..9), 1..20),
    ) {
        const FRAMES: [&str; 9] = ["Loop", "0", "1", "Stub", "A", "Dispatcher", "box:a", "a", "0xffffffffffffffff"];
        let mut world = World::new();
        world.write(1, 1, &[RESET]);
        for (end, records) in &buffers {
            let records = records.iter().map(|(id, one, other, noise)| match id {
                1 => create(*one, *other),
                5 | 15 => (*id, varint(*one)),
                7 => world.resume(*other, "A B A"),
                16 | 19 => (*id, world.resume(*other, "a b").1),
                22 if *one == 0 => (22, noise.clone()),
                22 => (23, noise.clone()),
                _ => (*id, Vec::new()),
            });
            let records: Vec<_> = records.collect();
            world.write(1, *end, &records);
        }
        for (back, stack) in stacks.iter().enumerate() {
            let names: Vec<_> = stack.iter().map(|&it| FRAMES[it]).collect();
            world.sample(1, buffers[0].0.wrapping_sub(back as u64), &names.join(" "));
        }
        let mut count = 0;
        world.joiner.advance(buffers[0].0, |_| count += 1);
        world.joiner.finish(|_| count += 1);
        prop_assert_eq!(count, stacks.len());
    }

    #[test]
    fn any_payload_decodes_whole_or_not_at_all(
        records in prop::collection::vec((0..25u8, prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..8)), 0..4),
        preview: bool,
    ) {
        let mut decoder = Decoder::default();
        if preview {
            decoder.decode(&buffer(1, 1, &[(13, [metadata_head(1), vec![1; 32]].concat())])).unwrap();
        }
        if let Ok(decoded) = decoder.decode(&buffer(1, 9, &records)) {
            prop_assert_eq!(decoded.records.len(), records.len());
        }
    }
}
