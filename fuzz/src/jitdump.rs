//! Jitdumps, with their source lines. Each part of an input is written later than the one before.

use awaitscope_symbolizer::jit::{Clock, JitCode, process_of_dump};

use crate::input::{self, fields};
use crate::{Target, perf_map};

/// Finds addresses that have a name.
pub const TARGET: Target = Target { check, seeds };

const PROCESS: u64 = 7;

fn check(bytes: &[u8]) -> usize {
    process_of_dump(bytes);
    let clock = Clock {
        ahead: -3,
        started: 1,
    };
    let clock = (!bytes.len().is_multiple_of(5)).then_some(clock);
    // A load or a move has the address after the ids.
    let ids = PROCESS.to_le_bytes();
    let starts =
        memchr::memmem::find_iter(bytes, &ids).filter_map(|at| bytes[at + 8..].first_chunk());
    let starts = starts.map(|start| u64::from_le_bytes(*start));
    perf_map::check_code(bytes, || JitCode::dump(clock), starts)
}

fn record(kind: u32, time: u64, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [fields![kind, 16 + body.len() as u32, time], body].concat()
}

fn load(time: u64, start: u64, name: &str) -> Vec<u8> {
    let head = fields![PROCESS, start, start, 0x100u64, 0u64];
    record(0, time, &[&head, name.as_bytes(), b"\0\x90\x90\xc3"])
}

fn lines(start: u64) -> Vec<u8> {
    let entry = |offset: u64, line: u64| fields![start + offset, line];
    let (first, second, third) = (entry(0x40, 3), entry(0x48, 4), entry(0x80, 9));
    let head = fields![start, 3u64];
    record(
        2,
        1,
        &[
            &head, &first, b"a.js\0", &second, b"\xff\0", &third, b"b.js\0",
        ],
    )
}

fn seeds() -> Vec<Vec<u8>> {
    let header = |flags: u64| {
        fields![
            0x4a69_5444u32,
            1u32,
            40u32,
            62u32,
            0u32,
            PROCESS as u32,
            0u64,
            flags
        ]
    };
    let moved = fields![PROCESS, 0x3000u64, 0x1000u64, 0x3000u64, 0x100u64, 0u64];
    let first = [
        lines(0x1000),
        load(2, 0x1000, "JS:*total /a.js:3:1"),
        load(3, 0x2000, "_RNvCs1_1a1b"),
    ]
    .concat();
    let later = [
        record(1, 21, &[&moved]),
        record(4, 22, &[&[0; 24]]),
        lines(0x2040),
        load(24, 0x2040, "new"),
    ]
    .concat();
    let start = |flags| [header(flags), first.clone()].concat();
    vec![
        start(0),
        input::join(&[start(0), later.clone(), record(3, 45, &[])]),
        input::join(&[start(1), later, Vec::new(), start(0)]),
    ]
}
