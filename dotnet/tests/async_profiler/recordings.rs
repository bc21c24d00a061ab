//! Every recording of .NET 11 decodes whole, and joins with no wrong stack or line.

use awaitscope_dotnet::async_profiler::{Decoder, Record, buffer_of, join_file};
use awaitscope_dotnet::nettrace::{Cursor, Error, Event};

use crate::support::recording::Recording;
use crate::support::writer::{Writer, fields, varint};
use crate::truth::{Score, Truth};

/// What no record tells: a caller that had not yet suspended when it created the chain, the
/// starter of a `Task.Run`, the chain that runs another inline, and frames beyond the 255th.
const UNTOLD: [&str; 5] = [
    "FanOut..Branch",
    "Mixed..Callback",
    "Offload..Crunch",
    "Inline..Handle",
    "TooDeep..Descend",
];

/// Checks the number of records, the least number of whole stacks, the most lost ones, and the least
/// number of waiting frames on their right line.
fn check(name: &'static str, records: u64, whole: usize, lost: usize, lines: usize) -> Score {
    let recording = Recording::open(name);
    let truth = Truth::of(&recording);
    let samples = truth.samples(&recording);
    let (count, mut results) = (samples.len(), Vec::new());
    let (joiner, outcome) = join_file(&[&recording.nettrace], samples, |it| results.push(it));
    let stats = joiner.stats();
    assert_eq!((outcome, stats.records), (Ok(()), records));
    let faults = stats.malformed_buffers + stats.dropped_events + stats.broken_threads;
    assert_eq!((faults, joiner.code().refused()), (0, 0));

    let score = truth.score(results);
    println!("{name}: {score:?}");
    assert_eq!(score.total, count);
    assert!(
        score.whole >= whole && score.lines.right >= lines,
        "{score:?}"
    );
    assert!(score.lost.values().sum::<usize>() <= lost, "{score:?}");
    assert_eq!(score.lines.none, 0, "{score:?}");
    score
}

fn assert_partial_only(score: &Score, more: &[&str]) {
    for scene in score.partial.keys() {
        assert!(UNTOLD.iter().chain(more).any(|it| it == scene), "{score:?}");
    }
}

#[test]
fn runtime_async() {
    assert_partial_only(&check("runtime-async", 16_816, 687, 0, 24_715), &[]);
}

#[test]
fn state_machines() {
    // An iterator's last round has no create record.
    assert_partial_only(
        &check("state-machines", 16_952, 674, 0, 27_750),
        &["Stream..Rows"],
    );
}

#[test]
fn web() {
    assert_eq!(check("web", 51_182, 1765, 0, 3089).partial.len(), 0);
}

#[test]
fn forced_flush() {
    assert_partial_only(&check("forced-flush", 10_478, 656, 0, 26_046), &[]);
}

#[test]
fn lost_tail() {
    let score = check("lost-tail", 3705, 506, 280, 16_352);
    assert_eq!(Vec::from_iter(score.lost.into_keys()), ["records_late"]);
}

#[test]
fn wrappers_only() {
    check("wrappers-only", 1301, 606, 0, 25_786);
}

/// The buffer without the records that `unwanted` names.
fn without(buffer: &[u8], unwanted: &[u8]) -> Vec<u8> {
    let (mut input, mut records) = (Cursor::new(&buffer[37..]), Vec::new());
    let (mut count, mut delta) = (0u32, 0u64);
    while !input.is_empty() {
        let id = input.u8().unwrap();
        delta = delta.wrapping_add(input.varint().unwrap());
        let rest = input.rest();
        let length = match id {
            1 | 2 | 5 | 11 | 12 | 15 | 23 => 1 + usize::from(rest[0]),
            6..=8 | 16 | 19 | 22 => 2 + usize::from(u16::from_le_bytes([rest[0], rest[1]])),
            _ => 0,
        };
        let payload = input.bytes(length).unwrap();
        if !unwanted.contains(&id) {
            records.extend([&[id], &varint(std::mem::take(&mut delta))[..], payload].concat());
            count += 1;
        }
    }
    let last = Cursor::new(&buffer[29..])
        .u64()
        .unwrap()
        .wrapping_sub(delta);
    let size = fields![37 + records.len() as u32];
    let (ids, start) = (&buffer[5..17], &buffer[21..29]);
    [
        &[1],
        &size[..],
        ids,
        &fields![count],
        start,
        &fields![last],
        &records,
    ]
    .concat()
}

/// The nettrace with each buffer changed by `edit`, or dropped if that gives none.
fn edited(recording: &Recording, mut edit: impl FnMut(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut writer = Writer::new(1);
    recording.for_each_event(|event| match buffer_of(&event).map(&mut edit) {
        None => writer.event(&event),
        Some(None) => _ = writer.skip(event.thread, 1),
        Some(Some(buffer)) => {
            let payload = &[fields![buffer.len() as u32], buffer].concat();
            writer.event(&Event { payload, ..event });
        }
    });
    writer.sequence_point(u64::MAX);
    writer.end()
}

#[test]
fn the_wrappers_alone_give_the_same_stacks() {
    for name in ["runtime-async", "forced-flush", "lost-tail", "web"] {
        let recording = Recording::open(name);
        let truth = Truth::of(&recording);
        let nettrace = edited(&recording, |buffer| Some(without(buffer, &[9, 10])));
        // Only the count tells that a creator has suspended and not returned, which its line needs.
        let [counted, uncounted] = [&recording.nettrace, &nettrace].map(|nettrace| {
            let mut score = truth.score_file(&recording, nettrace);
            score.lines.right += std::mem::take(&mut score.lines.none);
            score
        });
        assert_eq!(uncounted, counted, "{name}");
    }
}

#[test]
fn state_machines_with_no_counts_have_no_wrong_stack() {
    let recording = Recording::open("state-machines");
    let nettrace = edited(&recording, |buffer| Some(without(buffer, &[17, 18])));
    let score = Truth::of(&recording).score_file(&recording, &nettrace);
    // Where perf has cut the stack, nothing tells how deep a recursion is.
    assert_eq!(Vec::from_iter(score.lost.keys()), [&"ambiguous"]);
    assert!(score.whole >= 400, "{score:?}");
}

#[test]
fn a_dropped_or_malformed_buffer_gives_no_wrong_stack() {
    let recording = Recording::open("forced-flush");
    let truth = Truth::of(&recording);
    for (victim, malformed) in [(20, false), (45, false), (45, true)] {
        let mut number = 0;
        let nettrace = edited(&recording, |buffer| {
            number += 1;
            let kept = buffer.len() - usize::from(number == victim);
            (number != victim || malformed).then(|| buffer[..kept].to_vec())
        });
        let mut results = Vec::new();
        let (joiner, _) = join_file(&[&nettrace], truth.samples(&recording), |it| {
            results.push(it)
        });
        let stats = joiner.stats();
        let counts = (stats.malformed_buffers, stats.dropped_events);
        assert_eq!(counts, (malformed.into(), (!malformed).into()));
        assert!(joiner.last_loss().is_some());
        let score = truth.score(results);
        assert!(
            score.whole > 0 && score.lost["records_lost"] > 0,
            "{score:?}"
        );
    }
}

#[test]
fn a_file_that_is_cut_keeps_what_came_before() {
    let recording = Recording::open("web");
    let truth = Truth::of(&recording);
    let cut = &recording.nettrace[..recording.nettrace.len() - 1000];
    let mut results = Vec::new();
    let (_, outcome) = join_file(&[cut], truth.samples(&recording), |it| results.push(it));
    assert!(matches!(outcome, Err(Error::Cut { .. })));
    assert!(truth.score(results).whole > 1700);
}

#[test]
fn time_counts_back_from_the_end_of_a_buffer() {
    let mut decoder = Decoder::default();
    let mut resumes = 0;
    for bytes in Recording::open("forced-flush").buffers() {
        let mut header = Cursor::new(&bytes[21..]);
        let (start, end) = (header.u64().unwrap(), header.u64().unwrap());
        for (time, record) in decoder.decode(&bytes).unwrap().records {
            assert!((start - 50_000_000..=end).contains(&time));
            resumes += usize::from(matches!(record, Record::Resume(_)));
        }
    }
    assert!(resumes > 100);
}
