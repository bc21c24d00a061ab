//! Captures, and each format that is written from one.
//!
//! An input is a file, or the payloads of its blocks, which then get their checksums.

use awaitscope::untrusted::{self, Capture};

use crate::Target;
use crate::input::{self, message, tagged};
use crate::script::numbers;

/// Finds samples.
pub const TARGET: Target = Target { check, seeds };

const OUTPUTS: [&str; 7] = [
    ".html",
    ".svg",
    ".pb.gz",
    ".speedscope.json",
    ".firefox.json",
    ".otlp.pb",
    ".perf",
];

fn check(bytes: &[u8]) -> usize {
    let file = match bytes.starts_with(b"AWSCAPTR") {
        true => bytes.to_vec(),
        false => untrusted::pack(false, input::parts(bytes)),
    };
    // Some writers are slow, so an input takes one, which any change of it chooses anew.
    let choice = crc32fast::hash(bytes) as usize;
    let read = |file: &[u8]| Capture::read(file, choice & 1 != 0, choice & 2 != 0);
    let Some(capture) = read(&file) else { return 0 };
    if let Some(name) = OUTPUTS.get(choice / 4 % (2 * OUTPUTS.len())) {
        capture.written_as(name);
    }
    let again = read(&capture.written_as(".awaitscope").unwrap()).unwrap();
    assert_eq!(again.samples(), capture.samples());
    let [before, after] =
        [&capture, &again].map(|it| String::from_utf8(it.written_as(".folded").unwrap()));
    assert_eq!(after, before, "saving changes the stacks");
    capture.samples()
}

fn seeds() -> Vec<Vec<u8>> {
    let released =
        std::fs::read(crate::in_repository("tests/captures/format-1.awaitscope")).unwrap();
    let mut seeds = vec![input::join(&untrusted::unpack(&released)), released];
    seeds.extend((0..3).map(|mode| input::join(&blocks(mode))));
    seeds
}

/// Each kind of frame and of activity, and a draft that a later block settles.
fn blocks(mode: u64) -> [Vec<u8>; 2] {
    const SUMMARY: &str = r#"{"samples":4,"lost":1,"seconds":0.5,"frequency":99}"#;
    let header = tagged(&[(2, 1 << 60), (3, 1000), (4, 10_000_000), (5, mode)]);
    let texts = ["shop", "total", "a.rs", "Cart<é>.Price", "[truncated]"];
    let frame = |kind: u64| {
        message(
            3,
            &[&tagged(&[
                (1, kind + 2),
                (2, kind),
                (3, 1),
                (4, 3),
                (5, 7),
                (6, kind % 2),
            ])],
        )
    };
    let samples = |draft| {
        let weights = numbers(&[1, 5000, 70_000, 900]);
        let columns: [&[u8]; 6] = [
            &[2, 4, 1, 90],
            &[1; 4],
            &[0, 1, 2, 3],
            &[2, 4, 3, 4],
            &[1, 0, 0, 4],
            &weights,
        ];
        let columns = (2..)
            .zip(columns)
            .map(|(tag, column)| message(tag, &[column]));
        message(
            8,
            &[&tagged(&[(1, draft)]), &Vec::from_iter(columns).concat()],
        )
    };
    let first = [
        message(1, &[&message(1, &[b"CPU time of shop"]), &header]),
        texts.map(|text| message(2, &[text.as_bytes()])).concat(),
        [0, 1, 2, 3].map(frame).concat(),
        message(4, &[&[1, 1, 2, 1]]),
        message(5, &[&[1, 2, 4, 3]]),
        message(6, &[&[0, 1, 2, 0]]),
        message(
            7,
            &[
                &tagged(&[(1, 7), (2, 1), (3, 8), (4, 2)]),
                &message(5, &[&[1, 2]]),
            ],
        ),
        samples(0),
        samples(1),
    ];
    let summary = [
        tagged(&[(1, 500_000_000)]),
        message(2, &[SUMMARY.as_bytes()]),
        message(3, &[b"note"]),
    ];
    let second = [
        samples(2),
        message(9, &[&[1]]),
        message(10, &[&summary.concat()]),
    ];
    [first.concat(), second.concat()]
}
