//! The encoding of records.

use awaitscope_protocol::{
    Callstack, ChainId, Frame, Keywords, Label, Malformed, OffTime, Record, Records, Resume,
    Stretch, TaskId,
};
use proptest::prelude::*;

fn encoded(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    records.iter().for_each(|record| record.encode(&mut bytes));
    bytes
}

fn resume(origin: u32, slot: u8, cut: bool, frames: &[Frame]) -> Record<'_> {
    Record::ResumeCallstack(Resume {
        depth: 1,
        origin: ChainId(origin),
        slot,
        cut,
        callstack: Callstack::new(frames),
    })
}

#[test]
fn the_bytes_are_those_of_the_specification() {
    let frames = [(0x1000, 0), (0xfff, -1)].map(|(address, state)| Frame { address, state });
    assert_eq!(
        encoded(&[
            Record::Reset,
            resume(2, 0, false, &[]),
            Record::SuspendContext
        ]),
        [0x01, 0x46, 2, 1, 2, 0x02]
    );
    assert_eq!(
        encoded(&[resume(300, 5, true, &frames)]),
        [0x81, 10, 0, 1, 0xac, 0x02, 0x85, 2, 0x80, 0x20, 0, 1, 1]
    );
}

#[test]
fn so_are_those_of_waits() {
    let (task, frames) = (
        TaskId(7),
        [awaitscope_protocol::Spot::Label(ChainId(9)).to_frame()],
    );
    let stretch = Stretch {
        task,
        end: 100,
        origin: ChainId(2),
        cut: false,
        callstack: Callstack::new(&frames),
    };
    let time = OffTime {
        waiting: 30,
        runnable: 5,
    };
    assert_eq!(
        encoded(&[
            Record::Waited(stretch, time),
            Record::AwaitedChild {
                task,
                from: 60,
                to: 100
            }
        ]),
        [
            0x84, 9, 0, 30, 5, 7, 100, 2, 0, 1, 9, 4, 0x49, 3, 7, 100, 40
        ]
    );
    let label = Label {
        function: "f",
        file: "a.rs",
        line: 3,
        awaited: "",
    };
    assert_eq!(label.to_words(), [3, u64::from_le_bytes(*b"f\0a.rs\0\0")]);
}

/// What `visit` gives, in the iterator's form.
fn visited(bytes: &[u8]) -> Vec<Result<Record<'_>, Malformed>> {
    let mut results = Vec::new();
    let end = Records::new(bytes).visit(|record| results.push(Ok(*record)));
    results.extend(end.err().map(Err));
    results
}

#[test]
fn unknown_kinds_and_extra_payload_are_skipped() {
    let bytes = [0x3f, 0x7f, 2, 9, 9, 0xbf, 1, 0, 9, 0x48, 3, 7, 9, 9];
    let records: Vec<_> = Records::new(&bytes).collect();
    assert_eq!(records, [Ok(Record::Wrapped { times: 7 })]);
}

#[test]
fn reading_ends_at_the_first_malformed_record() {
    let zeroed = &[0, 1][..];
    let cut_short = &[0x48, 5, 1, 1][..];
    let slot_32 = &[0x81, 4, 0, 0, 0, 32, 0, 1][..];
    let missing_frame = &[0x82, 3, 0, 2, 1, 1, 1][..];
    let no_origin = &[0x46, 1, 0][..];
    let wide_state = &[0x82, 7, 0, 1, 1, 0x80, 0x80, 0x80, 0x80, 0x10][..];
    for bytes in [
        zeroed,
        cut_short,
        slot_32,
        missing_frame,
        no_origin,
        wide_state,
    ] {
        assert_eq!(visited(bytes), [Err(Malformed)]);
        assert_eq!(Records::new(bytes).collect::<Vec<_>>(), [Err(Malformed)]);
    }
}

proptest! {
    #[test]
    fn every_record_reads_back(
        frames in prop::collection::vec(any::<(u64, i32)>(), 0..300),
        (large, small, slot, cut) in (any::<u64>(), any::<u32>(), 0..32u8, any::<bool>()),
    ) {
        let frames: Vec<_> = frames.into_iter().map(|(address, state)| Frame { address, state }).collect();
        let (task, callstack) = (TaskId(large), Callstack::new(&frames));
        let stretch = Stretch { task, end: large, origin: ChainId(small), cut, callstack };
        let records = [
            Record::Waited(stretch, OffTime { waiting: large, runnable: small.into() }),
            Record::Shared(
                stretch,
                OffTime { waiting: small.into(), runnable: large },
                awaitscope_protocol::Taker { branch: task, since: large / 3, suspended: small.into(), by_child: cut },
            ),
            Record::Polled(stretch, large),
            Record::AwaitedChild { task, from: large / 3, to: large },
            Record::Ended { task, spawner: TaskId(small.into()), branch: task, from: 0, to: large },
            Record::Reset,
            Record::Metadata { thread: small, keywords: Keywords::from_bits(large as u16) },
            Record::Time { nanoseconds: large },
            Record::CreateContext { id: large, parent: small.into() },
            Record::CreateCallstack { origin: ChainId(small) },
            Record::ResumeContext { id: large },
            resume(small, slot, cut, &frames),
            resume(small, 0, false, &[]),
            Record::AppendCallstack(Callstack::new(&frames)),
            Record::Unwound { frames: small },
            Record::Called { slot, callstack },
            Record::Wrapped { times: small },
            Record::SuspendCallstack(Callstack::new(&frames)),
            Record::SuspendContext,
            Record::CompleteContext,
        ];
        let bytes = encoded(&records);
        prop_assert_eq!(visited(&bytes), records.map(Ok));
        prop_assert_eq!(Records::new(&bytes).collect::<Result<Vec<_>, _>>().unwrap(), records);
    }

    #[test]
    fn garbage_gives_at_most_one_error_and_it_is_last(bytes in prop::collection::vec(any::<u8>(), 0..600)) {
        let results: Vec<_> = Records::new(&bytes).collect();
        prop_assert!(results.iter().rev().skip(1).all(Result::is_ok));
        prop_assert_eq!(visited(&bytes), results);
    }
}
