//! Streams that are split, cut, damaged or short of events, and format 6.

use awaitscope_dotnet::nettrace::{Dropped, Error, Event, EventKind, Item, Reader};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::recording::Recording;
use crate::support::writer::{Writer, fields, varint};

#[derive(Debug, PartialEq)]
enum Seen {
    /// The kind's id and version, the thread, the time and the payload.
    Event(u32, u32, u64, u64, Vec<u8>),
    Dropped(Dropped),
}

fn read(bytes: &[u8], piece: usize) -> (Vec<Seen>, Result<(), Error>, Reader) {
    let (mut reader, mut seen) = (Reader::default(), Vec::new());
    let mut sink = |item: Item<'_>| {
        seen.push(match item {
            Item::Event(it) => Seen::Event(
                it.kind.id,
                it.kind.version,
                it.thread,
                it.time,
                it.payload.into(),
            ),
            Item::Dropped(gap) => Seen::Dropped(gap),
        });
    };
    for piece in bytes.chunks(piece) {
        let _ = reader.push(piece, &mut sink);
    }
    let outcome = reader.finish(&mut sink);
    (seen, outcome, reader)
}

fn write(writer: &mut Writer, thread: u64, time: u64) {
    let kind = &EventKind {
        provider: "Test".into(),
        id: 7,
        version: 2,
        name: "Seven".into(),
    };
    let (sorted, payload) = (false, &[1, 2, 3][..]);
    writer.event(&Event {
        kind,
        thread,
        time,
        sorted,
        stack: None,
        payload,
    });
}

fn gap(thread: u64, count: u32, after: u64, before: u64) -> Seen {
    Seen::Dropped(Dropped {
        thread,
        count,
        after,
        before,
    })
}

#[test]
fn the_size_of_the_pieces_makes_no_difference() {
    let nettrace = Recording::open("lost-tail").nettrace;
    let (whole, outcome, reader) = read(&nettrace, usize::MAX);
    assert_eq!((outcome, reader.dropped()), (Ok(()), 0));
    assert_eq!(reader.trace().unwrap().process, Some(5350));
    assert!(whole.len() > 3000);
    for piece in [7, 4096, 100_001] {
        assert!(read(&nettrace, piece).0 == whole);
    }
}

#[test]
fn a_cut_keeps_every_event_before_it() {
    let nettrace = Recording::open("lost-tail").nettrace;
    let (whole, ..) = read(&nettrace, usize::MAX);
    let mut counts = Vec::new();
    // Both are in one block.
    for length in [1_000_000, 1_002_000] {
        let (seen, outcome, _) = read(&nettrace[..length], 4096);
        let offset = length as u64;
        assert_eq!(outcome, Err(Error::Cut { offset }));
        assert!(whole.starts_with(&seen));
        counts.push(seen.len());
    }
    assert!(counts[0] < counts[1]);

    let (seen, outcome, _) = read(&nettrace[..nettrace.len() - 1], 4096);
    assert!(seen == whole && matches!(outcome, Err(Error::Unfinished { .. })));
}

#[test]
fn dropped_events_show_in_sequence_numbers_and_points() {
    let mut writer = Writer::new(1);
    write(&mut writer, 1, 10);
    writer.skip(1, 3);
    write(&mut writer, 2, 20);
    write(&mut writer, 1, 30);
    writer.skip(2, 5);
    writer.sequence_point(40);
    write(&mut writer, 2, 50);
    writer.restart(2);
    write(&mut writer, 2, 60);
    let (mut seen, outcome, reader) = read(&writer.end(), 1);
    assert_eq!(seen[0], Seen::Event(7, 2, 1, 10, vec![1, 2, 3]));
    seen.retain(|it| matches!(it, Seen::Dropped(_)));
    assert_eq!(seen, [gap(1, 3, 10, 30), gap(2, 5, 20, 40)]);
    assert_eq!((outcome, reader.dropped()), (Ok(()), 8));
}

#[test]
fn other_bytes_are_named_for_what_they_are() {
    assert_eq!(read(b"PERFILE2", 1).1, Err(Error::NotNettrace));
    let newer = [&b"Nettrace"[..], &fields![0u32, 7u32, 1u32]].concat();
    assert_eq!(read(&newer, 1).1, Err(Error::Version("7.1".into())));

    let mut writer = Writer::new(1);
    write(&mut writer, 1, 10);
    let offset = writer.len();
    write(&mut writer, 1, 20);
    let mut bytes = writer.end();
    bytes[offset] = 9;
    let (seen, outcome, _) = read(&bytes, 5);
    let offset = offset as u64;
    assert_eq!((seen.len(), outcome), (1, Err(Error::Damaged { offset })));
}

/// Written from the specification: no runtime sends format 6 through its socket.
fn format_6() -> Vec<u8> {
    let text = |text: &str| [&varint(text.len() as u64), text.as_bytes()].concat();
    let sized = |bytes: Vec<u8>| [fields![bytes.len() as u16], bytes].concat();
    let block = |kind: u32, body: Vec<u8>| [fields![kind << 24 | body.len() as u32], body].concat();
    let events =
        |flags: u16, rows: Vec<u8>| block(2, [fields![20u16, flags, 0u128], rows].concat());

    let trace = [
        fields![0u128, 5u64, 1000u64, 8u32, 1u32],
        text("ProcessId"),
        text("42"),
    ];
    let field = sized([text("field"), vec![6]].concat());
    let options = sized(
        [
            vec![3],
            fields![16u64],
            vec![4],
            text("message"),
            vec![9, 2],
        ]
        .concat(),
    );
    let kind = [
        vec![1],
        text("Test"),
        vec![7],
        text("Seven"),
        fields![1u16],
        field,
        options,
    ];
    let thread = [vec![1, 1], text("main"), vec![2, 42, 3, 77]];
    let plain = fields![49u32, 1u32, 4u32, 1u64, 1u64, 0u64, 13u64, 0u32, 1u32, 9u8];
    [
        [&b"Nettrace"[..], &fields![0u32, 6u32, 3u32]].concat(),
        block(1, trace.concat()),
        block(3, [sized(vec![0xff]), sized(kind.concat())].concat()),
        block(6, sized(thread.concat())),
        block(99, vec![1, 2, 3]),
        // All fields, then none.
        events(1, vec![0x9f, 1, 0, 1, 0, 1, 0, 10, 4, 1, 7, 0, 1, 8]),
        events(0, plain),
        block(4, [fields![14u64, 0u32, 1u32], vec![1, 6]].concat()),
        block(7, vec![1, 7]),
        block(0, vec![]),
    ]
    .concat()
}

#[test]
fn format_6_is_read_with_its_thread_table() {
    const MILLI: u64 = 1_000_000;
    let (seen, outcome, reader) = read(&format_6(), 3);
    let event = |time, byte| Seen::Event(7, 2, 77, time * MILLI, vec![byte]);
    let expected = [
        event(10, 7),
        event(11, 8),
        gap(77, 1, 11 * MILLI, 13 * MILLI),
        event(13, 9),
        gap(77, 2, 13 * MILLI, 14 * MILLI),
        gap(77, 1, 13 * MILLI, u64::MAX),
    ];
    assert_eq!((&seen[..], outcome), (&expected[..], Ok(())));
    let trace = reader.trace().unwrap();
    assert_eq!((trace.process, trace.start), (Some(42), 5 * MILLI));
}

#[test]
fn damage_gives_one_result_however_the_bytes_come() {
    let streams = [format_6(), Recording::open("web").nettrace[..6000].to_vec()];
    let config = ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let edits = prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6);
    proptest!(config, |(stream in 0..2usize, edits in edits, piece in 1..200usize)| {
        let mut bytes = streams[stream].clone();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        let ((seen, outcome, _), at_once) = (read(&bytes, piece), read(&bytes, usize::MAX));
        prop_assert_eq!((seen, outcome), (at_once.0, at_once.1));
    });
}
