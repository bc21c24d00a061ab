//! Perf maps and jitdumps: which name an address has when, and files that are torn or damaged.

use awaitscope_symbolizer::jit::{Clock, JitCode, JitError, Span, is_perf_map, process_of_dump};

const SECOND: u64 = 1_000_000_000;
const PROCESS: u32 = 7;

fn span(from: u64, to: u64) -> Span {
    Span { from, to }
}

fn name(code: &JitCode, address: u64, time: u64) -> String {
    let found = code.find(address, Span::at(time));
    found.map_or("-".into(), |frame| frame.name.to_string())
}

fn perf_map(pieces: &[(&str, u64, u64)]) -> JitCode {
    let mut code = JitCode::perf_map();
    for &(text, from, to) in pieces {
        code.push(text.as_bytes(), span(from, to)).unwrap();
    }
    code
}

fn header(flags: u64) -> Vec<u8> {
    let words = [0x4a69_5444, 1, 40, 0, 0, PROCESS].map(u32::to_ne_bytes);
    [words.concat(), [0, flags].map(u64::to_ne_bytes).concat()].concat()
}

fn record(kind: u32, time: u64, fields: &[u64], tail: &[u8]) -> Vec<u8> {
    let size = 16 + 8 * fields.len() + tail.len();
    let mut bytes = [kind, size as u32].map(u32::to_ne_bytes).concat();
    bytes.extend([time].iter().chain(fields).flat_map(|it| it.to_ne_bytes()));
    [&bytes, tail].concat()
}

fn load(time: u64, start: u64, name: &str) -> Vec<u8> {
    let tail = [name.as_bytes(), &[0], &[0x90; 0x100]].concat();
    record(0, time, &[PROCESS.into(), start, start, 0x100, 0], &tail)
}

fn moved(time: u64, old: u64, new: u64) -> Vec<u8> {
    record(1, time, &[PROCESS.into(), new, old, new, 0x100, 0], &[])
}

fn lines(start: u64, entries: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let entry = |&(address, line, file): &(u64, u64, &[u8])| {
        [&address.to_ne_bytes(), &line.to_ne_bytes(), file, &[0]].concat()
    };
    let tail: Vec<_> = entries.iter().flat_map(entry).collect();
    record(2, 1, &[start, entries.len() as u64], &tail)
}

fn dump(clock: Clock, parts: &[Vec<u8>]) -> JitCode {
    let mut code = JitCode::dump(Some(clock));
    for byte in parts.concat() {
        code.push(&[byte], span(0, 100)).unwrap();
    }
    code
}

#[test]
fn a_perf_map_names_a_reused_address_only_when_the_time_tells() {
    let code = perf_map(&[("100 80 old\n", 0, 10), ("0x100 0x40 new\n", 20, 30)]);
    let at = |address| [5, 15, 25, 35].map(|time| name(&code, address, time));
    assert_eq!(at(0x100), ["old", "old", "-", "new"]);
    assert_eq!(at(0x170), ["old", "old", "old", "-"]);
    assert_eq!(at(0x180), ["-"; 4]);
    assert_eq!(code.find(0x100, span(15, 35)), None);
}

#[test]
fn a_late_line_names_earlier_samples_unless_it_has_a_rival() {
    let code = perf_map(&[
        ("100 10 late\n200 10 one\n200 10 other\n", 20, 30),
        ("100 10 later\n", 40, 50),
    ]);
    assert_eq!([0x100, 0x200].map(|at| name(&code, at, 5)), ["late", "-"]);
}

#[test]
fn a_torn_line_waits_for_its_end_and_shows_that_the_writer_has_a_buffer() {
    let torn = ("100 10 old\nrubbish\n\n100 10 ne", 0, 10);
    assert_eq!(name(&perf_map(&[torn]), 0x100, 15), "old");
    let code = perf_map(&[torn, ("w\n", 20, 30)]);
    assert_eq!([15, 35].map(|time| name(&code, 0x100, time)), ["-", "new"]);
}

#[test]
fn between_two_snapshots_only_what_both_agree_on_is_named() {
    let mut code = perf_map(&[("100 10 stays\n200 10 old\n300 10 goes\n", 0, 10)]);
    code.restart(50);
    (code.push(b"100 10 stays\n200 10 new\n", span(40, 50))).unwrap();
    let at = |time| [0x100, 0x200, 0x300].map(|address| name(&code, address, time));
    assert_eq!(at(5), ["stays", "old", "goes"]);
    assert_eq!(at(25), ["stays", "-", "goes"]);
    assert_eq!(at(55), ["stays", "new", "-"]);
}

#[test]
fn what_was_forgotten_does_not_pass_its_samples_on() {
    let mut code = JitCode::perf_map().wanted_from(100);
    code.push(b"100 10 old\n", span(0, 10)).unwrap();
    code.push(b"100 10 new\n", span(20, 30)).unwrap();
    assert_eq!([15, 35].map(|time| name(&code, 0x100, time)), ["-", "new"]);
}

#[test]
fn a_dump_is_looked_up_as_of_the_sample() {
    let mut of_a_child = load(35, 0x1000, "child");
    of_a_child[16] += 1;
    let parts = [
        header(0),
        load(10, 0x1000, "first"),
        record(99, 15, &[1, 2], b"unknown"),
        moved(20, 0x1000, 0x2000),
        load(30, 0x1000, "second"),
        of_a_child,
        record(3, 40, &[], &[]),
    ];
    let code = dump(Clock::default(), &parts);
    let at = |address| [9, 10, 29, 39, 40].map(|time| name(&code, address, time));
    assert_eq!(at(0x1000), ["-", "first", "-", "second", "-"]);
    assert_eq!(at(0x20ff), ["-", "-", "first", "first", "-"]);
}

#[test]
fn a_dump_of_another_clock_is_timed_by_its_writes() {
    let ahead = |ahead| Clock { ahead, started: 0 };
    let late = 1000 * SECOND;
    let at = |code: JitCode| [49, 50].map(|time| name(&code, 0x1000, time));
    let parts = [header(0), load(late + 50, 0x1000, "f")];
    assert_eq!(at(dump(ahead(late as i64), &parts)), ["-", "f"]);
    assert_eq!(at(dump(ahead(0), &parts)), ["f", "f"]);
    let cycles = [header(1), load(50, 0x1000, "f")];
    assert_eq!(at(dump(ahead(0), &cycles)), ["f", "f"]);
}

#[test]
fn a_load_counts_before_its_machine_code_has_come() {
    let mut cut = load(10, 0x1000, "f");
    cut.truncate(cut.len() - 0x100);
    let code = dump(Clock::default(), &[header(0), cut]);
    assert_eq!(name(&code, 0x1000, 20), "f");
}

#[test]
fn lines_move_with_their_code_and_unsound_ones_are_not_used() {
    let parts = [
        header(0),
        lines(0x1000, &[(0x1010, 3, b"a.c"), (0x1020, 4, b"\xff")]),
        lines(0x3000, &[(0x3040, 11, b"/a.js"), (0x3060, 12, b"/a.js")]),
        load(1, 0x1000, "f"),
        moved(2, 0x1000, 0x2000),
        load(3, 0x3000, "JS:*g /a.js:10:1"),
        lines(0x4000, &[(0x4040, 21, b"\x01\x80\0\0\0")]),
        load(4, 0x4000, "JS:*h /a.js:20:1"),
    ];
    let code = dump(Clock::default(), &parts);
    let place = |address| {
        let frame = code.find(address, Span::at(9)).unwrap();
        let file = frame.file.unwrap_or_default();
        format!("{file}:{}", frame.line.unwrap_or(0))
    };
    assert_eq!(
        [0x2000, 0x2010, 0x2020, 0x301f, 0x3020, 0x4050].map(place),
        [":0", "a.c:3", "a.c:4", "/a.js:11", "/a.js:12", "/a.js:20"]
    );
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    let push = |bytes: &[u8]| JitCode::dump(Some(Clock::default())).push(bytes, Span::ANY);
    assert_eq!(push(&[0; 40]), Err(JitError::NoDump));
    let zeros = [header(0), vec![0; 16]].concat();
    assert_eq!(push(&zeros), Err(JitError::Damaged));
    let sound = [
        header(0),
        lines(0x1000, &[(0x1010, 3, b"a.c")]),
        load(1, 0x1000, "f"),
        moved(2, 0x1000, u64::MAX - 0x100),
    ];
    let sound = sound.concat();
    assert_eq!(push(&sound), Ok(()));
    for (at, byte) in (0..sound.len()).flat_map(|at| [(at, 0), (at, 0x11), (at, 0xff)]) {
        let mut damaged = sound.clone();
        damaged[at] = byte;
        let _ = push(&damaged);
    }
}

#[test]
fn memory_is_bounded_by_forgetting_and_then_by_an_error() {
    let long = "x".repeat(4000);
    let fill = |address: fn(u64) -> u64| {
        let mut code = JitCode::dump(Some(Clock::default()));
        code.push(&header(0), Span::ANY).unwrap();
        let error = (1..70_000).find_map(|time| {
            let record = load(time, address(time), &format!("{time} {long}"));
            code.push(&record, Span::ANY).err()
        });
        (code, error)
    };
    let (code, error) = fill(|_| 0x1000);
    assert_eq!((error, &*name(&code, 0x1000, 5)), (None, "-"));
    assert!(name(&code, 0x1000, 70_000).starts_with("69999 x"));
    assert_eq!(fill(|time| time << 8).1, Some(JitError::TooLarge));
}

#[test]
fn files_are_told_by_their_start() {
    assert!(is_perf_map(b"7f00 1a0 JS:~f /a.js:1:1\nrubbish"));
    assert!(!is_perf_map(b"some other text\n") && !is_perf_map(b""));
    assert_eq!(process_of_dump(&header(0)), Some(PROCESS));
    assert_eq!(process_of_dump(&[0; 40]), None);
}
