//! Each hard kind of stack, in each kind of build. `tests/c/stacks.c` has the cases.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, fixture};

const CASES: [&str; 14] = [
    "leaf",
    "huge",
    "alloca",
    "aligned",
    "clock",
    "plt",
    "kernel",
    "callback",
    "search",
    "signal",
    "alternate",
    "timer",
    "create",
    "fork",
];
/// On aarch64, musl gets to the second by tail calls.
const ROOTS: [&str; 2] = ["_start", "libc_start_main_stage2"];
const MILLISECONDS: &str = "150";

fn record(command: &mut Command, cases: &[&str]) -> Recording {
    let mut target = Target::start(command.arg(MILLISECONDS).args(cases));
    target.read_line();
    let recorder = Record::new().pid(target.id()).args(["-F", "1999"]).start();
    target.nudge();
    recorder.finish()
}

/// The case and the number of each of the program's own frames.
fn steps(stack: &Stack) -> impl Iterator<Item = (&str, usize)> {
    stack.frames.iter().filter_map(|frame| {
        let (case, number) = frame.split_once('_')?;
        Some((case, number.parse().ok()?))
    })
}

/// Whether the steps of `case`, and no others, stand in order under the start of their thread.
fn is_right(stack: &Stack, case: &str) -> bool {
    let is_in_order = steps(stack).zip(1..).all(|(step, at)| step == (case, at));
    let first = format!("{case}_1");
    let callers = stack.frames.split(|frame| *frame == first).next().unwrap();
    is_in_order
        && match case {
            // The C library's function that makes the system call, and the one that it calls.
            "thread" => callers.len() == 2 && !stack.has("main"),
            _ => ROOTS.contains(&&*callers[0]) && callers.last().unwrap() == "main",
        }
}

/// The kernel takes a page away while it copies it for a write after a fork, if it is the stack's too.
fn may_lack_its_stack(stack: &Stack) -> bool {
    stack.admits_loss() && stack.has("do_wp_page")
}

/// The kernel sets a handler's registers one by one, and a tick between two finds a mixed set.
fn may_have_mixed_registers(stack: &Stack) -> bool {
    let setters = [
        "do_signal",
        "setup_return",
        "setup_rt_frame",
        "x64_setup_rt_frame",
        "arch_do_signal_or_restart",
    ];
    stack.count == 1 && setters.contains(&&**stack.frames.last().unwrap())
}

fn assert_cases(recording: &Recording, cases: &[&str]) {
    for case in cases {
        let is_of_case = |stack: &Stack| {
            steps(stack).any(|(name, _)| name == *case) && !may_lack_its_stack(stack)
        };
        let mut score = recording.score_where(is_of_case, |stack| is_right(stack, case));
        let mixed = score
            .wrong
            .extract_if(.., |it| may_have_mixed_registers(it));
        score.unknown += mixed.count() as u64;
        println!("{case}: {} right, {} unknown", score.right, score.unknown);
        assert!(score.wrong.is_empty(), "{case}: {:?}", score.wrong[0]);
        // An emulated machine takes few samples, and two are then more than 1%.
        assert!(
            score.right >= 10 && score.unknown <= (score.right / 99).max(2),
            "{case}"
        );
    }
    // A stack that breaks at once has no step to tell its case by.
    let broken = |stack: &Stack| stack.admits_loss() && !may_lack_its_stack(stack);
    let (broken, all) = (recording.count(broken), recording.stat("samples"));
    println!("in all: {broken} of {all} truncated");
    assert!(broken <= (all / 300).max(2));
}

fn assert_all_cases(build: &str) -> Recording {
    let recording = record(&mut Command::new(fixture(build)), &CASES);
    assert_cases(&recording, &[&CASES[..], &["thread"]].concat());
    let in_read = recording.count(|stack| stack.has_in_order(&["kernel_2", "vfs_read"]));
    assert!(in_read >= 10, "{in_read} samples inside the system call");
    // The C library's function calls the vDSO's.
    let is_in_vdso = |stack: &Stack| {
        stack
            .frames
            .iter()
            .filter(|it| it.ends_with("clock_gettime"))
            .count()
            > 1
    };
    assert!(recording.count(|stack| stack.has("clock_2") && is_in_vdso(stack)) >= 10);
    recording
}

#[test]
fn with_unwind_tables_and_no_frame_pointers() {
    assert_eq!(
        assert_all_cases("stacks-plain").stat("frame_pointer_walks"),
        0
    );
}

#[test]
fn with_frame_pointers_and_no_unwind_tables() {
    assert_all_cases("stacks-frame-pointers");
}

#[test]
fn with_neither() {
    assert_all_cases("stacks-no-tables");
}

#[test]
fn linked_statically_with_musl() {
    assert_all_cases("stacks-musl");
}

#[test]
fn inside_the_dynamic_linkers_lazy_binding() {
    let mut unbound = Command::new(fixture("stacks-plain"));
    let recording = record(unbound.env("LD_BIND_NOT", "1"), &["plt"]);
    assert_cases(&recording, &["plt"]);
    let depth = |stack: &Stack| stack.frames.iter().rev().position(|it| it == "plt_2");
    assert!(recording.count(|stack| depth(stack) >= Some(1)) >= 30);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_gets_no_callers_and_says_why() {
    let recording = Record::new().command([fixture("narrow")]);
    let own = |stack: &Stack| stack.within("narrow+").len();
    assert_eq!(recording.count(|stack| own(stack) > 1), 0);
    let counted = recording.stats["truncated_by"]["not_64_bit"].as_u64();
    assert!(counted >= Some(recording.count(|stack| own(stack) == 1).max(5)));
}
