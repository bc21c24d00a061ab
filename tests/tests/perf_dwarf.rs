//! `awaitscope report` on the stacks that `perf record --call-graph dwarf` has copied.

use std::collections::BTreeSet;
use std::process::Command;

use awaitscope_tests::{
    PerfRecord, Record, Recording, Stack, Target, eventually, fixture, is_rare, program, report_in,
    wait_for_cpu_time,
};
use tempfile::TempDir;

/// Records a program that prints a line, waits for one, and runs to its end.
fn record(command: &mut Command, options: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(command);
    target.read_line();
    let perf = PerfRecord::start(folder.path(), target.id(), options);
    target.nudge();
    eventually("its end", || (!target.is_running()).then_some(()));
    perf.stop();
    folder
}

/// Plays `cases` of `tests/c/stacks.c`, which is built without frame pointers.
fn record_cases(options: &str, cases: &[&str]) -> TempDir {
    record(
        Command::new(fixture("stacks-plain")).arg("100").args(cases),
        options,
    )
}

/// The numbers of the steps of `case`, root first.
fn steps(stack: &Stack, case: &str) -> Vec<usize> {
    let numbers = stack.within(&format!("{case}_")).into_iter();
    numbers.filter_map(|it| it.parse().ok()).collect()
}

#[track_caller]
fn assert_whole(recording: &Recording, case: &str) {
    let score = recording.score_where(
        |stack| !steps(stack, case).is_empty(),
        |stack| {
            let is_in_order = steps(stack, case)
                .into_iter()
                .zip(1..)
                .all(|(it, at)| it == at);
            is_in_order && stack.frames[0] == "_start" && stack.has("main")
        },
    );
    score.assert_good(case, 20);
}

#[test]
fn the_service_has_the_stacks_that_the_sampler_finds() {
    let mut shop = Target::start(&mut Command::new(program("shop")));
    let _load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
    let folder = tempfile::tempdir().unwrap();
    let recorder = Record::new()
        .args(["--stacks", "physical"])
        .pid(shop.id())
        .start();
    let perf = PerfRecord::start(folder.path(), shop.id(), "--call-graph dwarf,32768 -m 8M");
    wait_for_cpu_time(shop.id(), 1.0);
    perf.stop();
    let sampled = recorder.interrupt();
    let copied = report_in(folder.path(), "perf.data --stacks physical");

    for leaf in ["shop::hash_cart", "shop::hash_query"] {
        // Which of the SDK's trampolines a task runs in is a matter of chance.
        let callers = |stack: &Stack| -> Vec<String> {
            let callers = stack.frames.iter().take_while(|it| *it != leaf);
            callers
                .filter(|it| !it.contains("::slot_"))
                .cloned()
                .collect()
        };
        let with_leaf = sampled.stacks.iter().filter(|it| it.has(leaf));
        let known: BTreeSet<_> = with_leaf.map(callers).collect();
        copied
            .score(leaf, |it| known.contains(&callers(it)))
            .assert_good(leaf, 50);
    }
    assert!(is_rare(copied.stat("truncated"), copied.stat("samples")));
    assert_eq!(copied.stat("frame_pointer_walks"), 0);
}

#[test]
fn hard_stacks_are_whole_in_plain_compressed_and_piped_files() {
    let cases = [
        "leaf", "alloca", "aligned", "clock", "plt", "kernel", "callback", "signal",
    ];
    for (options, cases) in [
        ("", &cases[..]),
        (" -z", &cases[3..4]),
        (" -o -", &cases[3..4]),
    ] {
        let folder = record_cases(&format!("--call-graph dwarf,16384 -m 8M{options}"), cases);
        let recording = report_in(folder.path(), "perf.data");
        cases.iter().for_each(|case| assert_whole(&recording, case));
        assert!(is_rare(
            recording.stat("truncated"),
            recording.stat("samples")
        ));
        assert_eq!(recording.stat("frame_pointer_walks"), 0);
        // The C library's function calls the vDSO's.
        let is_in_vdso = |stack: &Stack| {
            stack
                .frames
                .iter()
                .filter(|it| it.ends_with("clock_gettime"))
                .count()
                > 1
        };
        assert!(recording.count(is_in_vdso) >= 10, "{options}");
    }
}

#[test]
fn a_stack_that_outruns_its_copy_is_truncated_and_says_what_to_do() {
    // Each of its frames has 1,000 bytes.
    let folder = record_cases("--call-graph dwarf,512", &["alloca"]);
    let recording = report_in(folder.path(), "perf.data");
    let cut = recording.count(|it| it.has("[truncated]") && !it.has("main"));
    assert!(cut >= 20);
    assert_eq!(
        recording.stats["truncated_by"]["copy_too_short"],
        recording.stat("truncated")
    );
    assert!(recording.stderr.contains("--call-graph dwarf,65528"));
}

/// The kernel's copy ends there, so a longer one would not help.
#[test]
fn a_page_that_the_thread_never_touched_ends_the_walk() {
    let folder = record_cases("--call-graph dwarf", &["huge"]);
    let recording = report_in(folder.path(), "perf.data");
    let cut = recording.count(|it| it.has("[truncated]") && steps(it, "huge") == [3, 4]);
    assert!(cut >= 20 && cut == recording.count(|it| it.has("huge_4")));
    assert!(recording.stats["truncated_by"]["unreadable"].as_u64() >= Some(cut));
}

#[test]
fn generated_code_is_left_by_its_frame_pointer() {
    let folder = record(
        Command::new(fixture("tiny-jit")).arg("silent"),
        "--call-graph dwarf",
    );
    let recording = report_in(folder.path(), "perf.data");
    let score = recording.score_where(
        |stack| stack.frames.iter().any(|it| it.contains("+0x")),
        |stack| stack.has_in_order(&["_start", "main", "run_first"]),
    );
    score.assert_good("generated", 50);
    assert!(recording.stat("frame_pointer_walks") >= score.right);
}

#[test]
fn a_file_of_another_architecture_keeps_its_leaves_and_says_why() {
    let folder = record_cases("--call-graph dwarf", &["leaf"]);
    let path = folder.path().join("perf.data");
    let mut bytes = std::fs::read(&path).unwrap();
    // In the header's sections, a string follows its padded length.
    let ours = [
        &64u32.to_le_bytes(),
        std::env::consts::ARCH.as_bytes(),
        b"\0",
    ]
    .concat();
    let at = bytes
        .windows(ours.len())
        .rposition(|it| it == ours)
        .unwrap();
    bytes[at + 4..][..8].copy_from_slice(b"riscv64\0");
    std::fs::write(&path, bytes).unwrap();

    let recording = report_in(folder.path(), "perf.data");
    assert!(
        recording
            .stderr
            .contains("run awaitscope report on riscv64")
    );
    assert_eq!(
        recording.stats["truncated_by"]["other_architecture"],
        recording.stat("samples")
    );
    assert!(recording.count(|it| steps(it, "leaf").len() == 1) >= 20);
}
