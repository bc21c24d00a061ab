//! `awaitscope report` on the recordings of .NET 11, and on inputs that are wrong or damaged.

#[path = "../../dotnet/tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Output};

use awaitscope_dotnet::async_profiler::{Decoder, Record, buffer_of};
use awaitscope_dotnet::nettrace::{Event, EventKind, Item, Reader};
use awaitscope_dotnet::sample_profiler;
use awaitscope_tests::{Recording, Stack, agent};

use crate::support::recording::Recording as Archive;
use crate::support::writer::Writer;

const BOTH: [&str; 2] = ["perf.data", "events.nettrace"];

/// A method's name, and its line if that is shown.
type Place = (String, Option<u32>);

/// Runs in another folder, so that nothing is found by chance.
fn run(folder: &Path, inputs: &[&str], flags: &[&str]) -> (Output, tempfile::TempDir) {
    let results = tempfile::tempdir().unwrap();
    let mut command = Command::new(agent());
    command.current_dir(results.path()).arg("report");
    command.env_remove("DEBUGINFOD_URLS");
    command.args(inputs.iter().map(|name| folder.join(name)));
    command
        .args(flags)
        .args(["--stats", "s.json", "-o", "p.folded"]);
    (command.output().unwrap(), results)
}

fn report(folder: &Path, inputs: &[&str], flags: &[&str]) -> Recording {
    let (output, results) = run(folder, inputs, flags);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    let file = |name| results.path().join(name);
    Recording::read(&file("p.folded"), &file("s.json"), output.status, said)
}

#[track_caller]
fn assert_refused(folder: &Path, inputs: &[&str], remedy: &str) {
    let (output, results) = run(folder, inputs, &[]);
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(said.contains(remedy) && said.lines().count() == 1, "{said}");
    assert_eq!(results.path().read_dir().unwrap().count(), 0);
}

/// The recorded program's own methods above `Burn`, if that is the leaf.
fn callers_of_burn(stack: &Stack) -> Option<Vec<Place>> {
    let (leaf, callers) = stack.frames.split_last()?;
    let is_own = |frame: &&String| {
        ["Scenes.", "Web.", "Library."]
            .iter()
            .any(|it| frame.starts_with(it))
    };
    let place = |frame: &String| {
        let (name, line) = match frame.split_once(" (") {
            Some((name, source)) => (name, source.trim_end_matches(')').rsplit(':').next()),
            None => (&frame[..], None),
        };
        let name = name.rsplit('.').next().unwrap();
        (name.into(), line.map(|line| line.parse().unwrap()))
    };
    (leaf.starts_with("Truth.Burn")).then(|| callers.iter().filter(is_own).map(place).collect())
}

fn true_stacks(folder: &Path) -> BTreeSet<Vec<(String, u32)>> {
    let text = fs::read_to_string(folder.join("truth.tsv")).unwrap();
    let rows = text.lines().filter(|row| row.starts_with("cpu"));
    let place = |place: &str| {
        let (name, line) = place.split_once(':').unwrap();
        (name.to_owned(), line.parse().unwrap())
    };
    rows.map(|row| {
        row.rsplit('\t')
            .next()
            .unwrap()
            .split(';')
            .map(place)
            .collect()
    })
    .collect()
}

/// A profile has no times, so each stack must be one that the program had at some time. The tests of
/// the join itself hold each sample against the truth of its own moment.
#[test]
fn every_recording_meets_its_floor_with_no_false_stack() {
    for (name, records, floor) in [
        ("runtime-async", 16_816, 687),
        ("state-machines", 16_952, 659),
        ("web", 51_182, 1765),
        ("forced-flush", 10_478, 656),
        ("lost-tail", 3705, 506),
        ("wrappers-only", 1301, 553),
    ] {
        let archive = Archive::open(name);
        let profile = report(&archive.folder(), &BOTH, &["--lines"]);
        assert_eq!(profile.stat("async_records"), records);
        assert_eq!(profile.stat("samples"), archive.samples().len() as u64);
        assert!(!profile.stderr.contains("warning"));

        let truths = true_stacks(&archive.folder());
        let (mut whole, mut with_lines) = (0, 0);
        for stack in profile
            .stacks
            .iter()
            .filter(|it| !it.has("[async context lost]"))
        {
            let Some(shown) = callers_of_burn(stack) else {
                continue;
            };
            let fits = |truth: &&Vec<(String, u32)>| {
                let mut rest = truth.iter();
                shown.iter().enumerate().all(|(index, (name, line))| {
                    // The JIT's map of a method that runs can be coarser than its statements.
                    let line =
                        line.filter(|_| index + 2 < shown.len() || index == 0 && shown.len() > 2);
                    rest.any(|it| it.0 == *name && line.is_none_or(|line| line == it.1))
                })
            };
            let shortest = truths.iter().filter(fits).map(Vec::len).min();
            assert!(shortest.is_some(), "{name}: {shown:?} is false");
            whole += stack.count * u64::from(shortest == Some(shown.len()));
            with_lines += stack.count * u64::from(shown.first().is_some_and(|it| it.1.is_some()));
        }
        println!("{name}: {whole} whole, {with_lines} with a line at the root");
        assert!(whole >= floor && with_lines > floor / 2, "{name}");
    }
}

#[test]
fn inputs_are_told_by_content_and_lines_need_the_pdb_beside_them() {
    let archive = Archive::open("web");
    let folder = archive.folder();
    fs::rename(folder.join(BOTH[0]), folder.join("a.nettrace")).unwrap();
    fs::rename(folder.join(BOTH[1]), folder.join("b.data")).unwrap();
    let awaits = |profile: &Recording| profile.count(|it| it.has("Web.Checkout (/src/Web.cs:22)"));
    let inputs = ["b.data", "a.nettrace"];
    assert!(awaits(&report(&folder, &inputs, &["--lines"])) > 1000);

    fs::remove_file(folder.join("Web.pdb")).unwrap();
    let profile = report(&folder, &inputs, &["--lines"]);
    assert_eq!(awaits(&profile), 0);
    assert!(profile.count(|it| it.has("Web.Checkout")) > 1000);
}

#[test]
fn a_method_that_awaits_when_all_has_its_line() {
    let archive = Archive::open("web");
    let profile = report(&archive.folder(), &BOTH, &["--lines"]);
    let under = |line: Option<u32>| {
        profile.count(|stack| {
            let shown = callers_of_burn(stack).unwrap_or_default();
            matches!(&shown[..], [_, total, price] if price.0 == "Price" && total.1 == line)
        })
    };
    assert!(under(Some(28)) >= 896);
    assert_eq!(under(None), 0);
}

#[test]
fn physical_stacks_are_named_and_have_no_async_callers() {
    let archive = Archive::open("web");
    let profile = report(&archive.folder(), &BOTH, &["--stacks", "physical"]);
    assert_eq!(profile.stat("joined"), 0);
    let under_the_pool = |it: &Stack| it.frames.iter().any(|it| it.contains("WorkerThread"));
    assert!(profile.count(|it| it.has("Truth.Burn") && under_the_pool(it)) > 1700);
    assert_eq!(
        profile.count(|it| it.has("Truth.Burn") && it.has("Web.Search")),
        0
    );
}

#[test]
fn a_perf_data_alone_gives_all_its_samples() {
    let archive = Archive::open("lost-tail");
    let profile = report(&archive.folder(), &BOTH[..1], &[]);
    assert_eq!(profile.stat("samples"), archive.samples().len() as u64);
    assert_eq!(
        (profile.stat("joined"), profile.stat("frequency")),
        (0, 997)
    );
}

/// No recording has the runtime's own samples, so these are perf's, with only their managed frames.
#[test]
fn samples_in_a_nettrace_are_joined_and_count_only_in_managed_code() {
    const EXTERNAL: u32 = 1;
    const MANAGED: u32 = 2;
    let archive = Archive::open("web");
    let (code, samples) = (archive.code(), archive.samples());
    let kind = EventKind {
        provider: sample_profiler::PROVIDER.into(),
        id: 0,
        version: 0,
        name: String::new(),
    };
    let mut writer = Writer::new(archive.process());
    for (index, sample) in samples.iter().enumerate() {
        let managed = sample
            .frames
            .iter()
            .filter(|&&it| code.at(it, sample.time).is_some());
        let stack = managed
            .enumerate()
            .map(|(depth, it)| it + u64::from(depth > 0));
        writer.event(&Event {
            kind: &kind,
            thread: sample.thread,
            time: sample.time,
            sorted: false,
            stack: Some(&stack.collect()),
            payload: &[MANAGED, EXTERNAL][index % 2].to_le_bytes(),
        });
    }
    fs::write(archive.folder().join("samples"), writer.end()).unwrap();
    let profile = report(&archive.folder(), &["samples", BOTH[1]], &[]);
    assert_eq!(profile.stat("samples"), samples.len().div_ceil(2) as u64);
    assert!(profile.count(|it| it.has_in_order(&["Web.Checkout", "Truth.Burn"])) > 500);
}

#[test]
fn a_nettrace_that_is_cut_keeps_what_came_before() {
    let archive = Archive::open("web");
    let cut = &archive.nettrace[..archive.nettrace.len() - 1000];
    fs::write(archive.folder().join(BOTH[1]), cut).unwrap();
    let profile = report(&archive.folder(), &BOTH, &[]);
    assert!(profile.stderr.contains("cut in mid-block"));
    assert!(profile.count(|it| it.has("Web.Checkout")) > 1000);
}

#[test]
fn dropped_events_are_counted_and_said() {
    let archive = Archive::open("lost-tail");
    let (mut writer, mut number) = (Writer::new(archive.process()), 0);
    archive.for_each_event(|event| {
        number += 1;
        if number == 10 {
            writer.skip(event.thread, 3);
        }
        writer.event(&event);
    });
    fs::write(archive.folder().join(BOTH[1]), writer.end()).unwrap();
    let profile = report(&archive.folder(), &BOTH, &[]);
    assert_eq!(profile.stat("events_dropped"), 3);
    assert!(profile.stderr.contains("3 .NET events were dropped"));
}

#[test]
fn wrong_inputs_are_refused_with_a_remedy() {
    let (archive, other) = (Archive::open("web"), Archive::open("lost-tail"));
    let folder = &archive.folder();
    let perf = fs::read(folder.join(BOTH[0])).unwrap();
    fs::write(folder.join("cut"), &perf[..perf.len() / 2]).unwrap();
    fs::write(folder.join("stub"), &archive.nettrace[..40]).unwrap();
    fs::write(folder.join("empty"), []).unwrap();
    fs::write(folder.join("bare"), Writer::new(7).end()).unwrap();
    fs::write(folder.join("perf-7.map"), "1000 40 first\n").unwrap();
    fs::write(folder.join("other"), &other.nettrace).unwrap();
    for (inputs, remedy) in [
        (&["missing"][..], "check the path"),
        (&["."], "is not a file"),
        (&["empty"], "neither a perf.data nor a nettrace"),
        (&["perf.data", "Web.dll"], "found beside the inputs"),
        (&["events.nettrace"], "its waits need --mode wait"),
        (
            &["bare"],
            "with the provider Microsoft-DotNETCore-SampleProfiler",
        ),
        (&["perf-7.map"], "only names code"),
        (&["perf.data", "perf.data"], "turn each into a capture"),
        (
            &["perf.data", "events.nettrace", "events.nettrace"],
            "of one process",
        ),
        (&["cut"], "record it again"),
        (&["perf.data", "stub"], "ends before its first event"),
        (&["perf.data", "other"], "record both at once"),
    ] {
        assert_refused(folder, inputs, remedy);
    }
}

/// The header, the last records, and the sections at the end.
#[test]
fn a_damaged_perf_data_is_an_error_or_a_profile_and_never_a_crash() {
    let archive = Archive::open("lost-tail");
    let path = archive.folder().join(BOTH[0]);
    let original = fs::read(&path).unwrap();
    let word = |at: usize| u64::from_le_bytes(original[at..at + 8].try_into().unwrap()) as usize;
    // Only the last records are left in its data, so that a run is quick.
    let (mut data, end) = (word(40), word(40) + word(48));
    while end - data > 600 {
        data += word(data) >> 48;
    }
    let mut sound = original.clone();
    sound[40..56].copy_from_slice(&[data.to_le_bytes(), (end - data).to_le_bytes()].concat());

    let table = end..end + 16 * word(72).count_ones() as usize;
    let sections = table
        .clone()
        .step_by(16)
        .map(|at| word(at)..word(at) + word(at + 8).min(16));
    let places = [8..104, data..end, table].into_iter().chain(sections);
    let mut outcomes = BTreeSet::new();
    for at in places.flat_map(|range| range.step_by(8)) {
        for value in [u64::MAX, 1 << 45, 0] {
            let mut bytes = sound.clone();
            bytes[at..]
                .iter_mut()
                .zip(value.to_le_bytes())
                .for_each(|(old, new)| *old = new);
            fs::write(&path, bytes).unwrap();
            let (output, _) = run(&archive.folder(), &BOTH[..1], &[]);
            let said = String::from_utf8_lossy(&output.stderr);
            let status = output.status.code();
            let is_orderly = matches!(status, Some(0 | 1)) && !said.contains("panicked");
            assert!(is_orderly, "{value:#x} at {at}: {said}");
            outcomes.insert(status);
        }
    }
    assert_eq!(outcomes.len(), 2);
}

/// From the session's start until a thread is first reset again, as the stop's flush makes it.
fn recorded_time(folder: &Path) -> Range<u64> {
    let (mut reader, mut decoder) = (Reader::default(), Decoder::default());
    let (mut threads, mut flushes) = (BTreeSet::new(), Vec::new());
    let bytes = fs::read(folder.join(BOTH[1])).unwrap();
    let look = |item: Item<'_>| {
        let Item::Event(event) = item else { return };
        let Some(bytes) = buffer_of(&event) else {
            return;
        };
        let buffer = decoder.decode(bytes).unwrap();
        let resets = buffer.records.iter().filter(|it| it.1 == Record::Reset);
        flushes.extend(
            resets
                .filter(|_| !threads.insert(buffer.thread))
                .map(|it| it.0),
        );
    };
    reader.push(&bytes, look).unwrap();
    reader.trace().unwrap().start..flushes.into_iter().min().unwrap()
}

#[test]
fn waits_come_from_the_records_and_count_once() {
    for name in ["runtime-async", "state-machines"] {
        let archive = Archive::open(name);
        let recorded = recorded_time(&archive.folder());
        let truth = fs::read_to_string(archive.folder().join("truth.tsv")).unwrap();
        let naps = truth
            .lines()
            .filter(|row| row.starts_with("wait"))
            .map(|row| {
                let time = |at| row.split('\t').nth(at).unwrap().parse::<u64>().unwrap();
                time(3)
                    .min(recorded.end)
                    .saturating_sub(time(2).max(recorded.start))
            });
        let stated = naps.sum::<u64>() as f64 / 1e3;

        let profile = report(&archive.folder(), &BOTH, &["--mode", "wait"]);
        let napped =
            profile.count(|it| it.frames == ["Scenes.Sleepy", "Scenes.Nap", "[delay]"]) as f64;
        assert!(
            (napped / stated - 1.0).abs() < 0.05,
            "{name}: {napped} for {stated}"
        );
        // The wait for `WhenAll` counts under the branches, and not again beside them.
        let fan_out = profile.count(|it| it.has("Scenes.FanOut"));
        let branches =
            profile.count(|it| it.frames == ["Scenes.FanOut", "Scenes.Branch", "[delay]"]);
        assert!(
            10 * branches > 9 * fan_out,
            "{name}: {branches} of {fan_out}"
        );
        // One scene plays at a time, and computes for most of it.
        let all = profile.count(|_| true);
        assert!(1000 * all < recorded.end - recorded.start, "{name}: {all}");
        let alone = report(&archive.folder(), &BOTH[1..], &["--mode", "wait"]);
        assert_eq!(alone.count(|_| true), all);
        let longest = &profile.stats["longest_polls"][0]["stack"];
        assert!(longest.to_string().contains("Scenes.Descend"), "{longest}");

        let wall = report(&archive.folder(), &BOTH, &["--mode", "wall"]);
        let computed = (wall.count(|_| true) - all) as f64;
        assert!((computed * 997e-6 / wall.stat("samples") as f64 - 1.0).abs() < 0.01);
    }
}

#[test]
fn a_recording_without_a_flush_makes_up_no_waits() {
    let archive = Archive::open("lost-tail");
    let profile = report(&archive.folder(), &BOTH, &["--mode", "wait"]);
    assert!(profile.count(|_| true) < 2_000_000);
    assert!(profile.stats["waits_lost_by"]["not_recorded"].as_u64() > Some(0));
}
