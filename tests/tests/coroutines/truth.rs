//! The true stacks of `c/coroutines.cpp` and of the example, whichever compiler has built them.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, fixture, wait_for_cpu_time};

/// Fills freed memory, so that whoever reads a destroyed coroutine crashes.
const POISON: (&str, &str) = (
    "GLIBC_TUNABLES",
    "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0",
);

pub fn start(program: &str, arguments: &[&str]) -> Target {
    let mut command = Command::new(fixture(program));
    let mut target = Target::start(command.args(arguments).envs([POISON]));
    assert_eq!(target.read_line(), "ready");
    target
}

/// Attaches, lets the program go on, and records until it has used `seconds` of CPU time.
pub fn record(program: &str, arguments: &[&str], seconds: f64) -> Recording {
    let mut target = start(program, arguments);
    let recorder = Record::new().pid(target.id()).start();
    target.nudge();
    wait_for_cpu_time(target.id(), seconds);
    recorder.interrupt()
}

/// Asserts that the frames with `prefix` above the last of `path` are the rest of it.
#[track_caller]
pub fn assert_path(recording: &Recording, prefix: &str, path: &str, least: u64) {
    let (callers, leaf) = path.rsplit_once(' ').unwrap();
    let is_true = |stack: &Stack| {
        let above = (stack.frames.iter()).take_while(|frame| *frame != leaf);
        (above.filter_map(|frame| frame.strip_prefix(prefix))).eq(callers.split(' '))
            && stack.has_in_order(&["_start", "main"])
    };
    recording.score(leaf, is_true).assert_good(leaf, least);
}

#[track_caller]
fn assert_scene(recording: &Recording, callers: &str, leaf: &str, least: u64) {
    let path = format!("start {callers} scene::{leaf}");
    assert_path(recording, "scene::", &path, least);
}

pub fn assert_self_check(program: &str) {
    let mut command = Command::new(fixture(program));
    let status = command.arg("self-check").envs([POISON]).status().unwrap();
    assert!(status.success(), "{program}: {status}");
}

pub fn assert_mix(program: &str) {
    let recording = record(program, &["mix"], 1.5);
    for (callers, leaf) in [
        ("generations child helper grandchild", "in_grandchild"),
        ("nesting inner inner_callee", "in_inner"),
        ("nesting completes_inline", "in_outer"),
        ("accidents", "in_handler"),
        ("accidents survivor", "in_survivor"),
        ("passing_on next_owner", "in_next_owner"),
        (
            "hand_overs short_lived handed_over hand_over::await_suspend",
            "in_await_suspend",
        ),
        (
            "hand_overs short_lived handed_over hand_over::await_suspend afterthought",
            "in_afterthought",
        ),
    ] {
        assert_scene(&recording, &format!("mix {callers}"), leaf, 20);
    }
    let stray = recording.score("scene::in_stray", |_| false);
    assert!(stray.unknown >= 20 && stray.wrong.is_empty(), "{stray:?}");
}

/// How many callers the sampled coroutine says that it has.
pub fn spelt(stack: &Stack) -> Option<usize> {
    let digits = stack.within("scene::digit<").concat().replace('>', "");
    digits.parse().ok().filter(|_| digits.len() == 4)
}

pub fn assert_chains(program: &str, length: usize) {
    let recording = record(program, &["chains", &length.to_string()], 1.0);
    let is_true = |stack: &Stack| {
        let steps = |callers| (0..=callers).map(|step| format!("{}>", step % 3));
        spelt(stack).is_some_and(|callers| steps(callers).eq(stack.within("scene::step<")))
            && stack.has_in_order(&["main", "scene::start", "scene::chains", "scene::step<0>"])
    };
    let score = recording.score("scene::in_chain", is_true);
    score.assert_good(&format!("{length} coroutines"), 200);
    assert!(recording.stacks.iter().filter_map(spelt).max().unwrap() * 10 >= length * 9);
}

/// Each of these resumes began before the attach.
pub fn assert_late_attach(program: &str) {
    let recording = record(program, &["veteran"], 0.5);
    assert_scene(&recording, "veteran veteran_callee", "in_veteran", 200);

    let recording = record(program, &["tight"], 1.0);
    for side in 0..2 {
        let leaf = format!("quick<{side}>");
        assert_scene(&recording, &format!("tight side<{side}>"), &leaf, 10);
    }
    assert_eq!(recording.stat("records_dropped"), 0);
}

fn record_example(program: &str, options: &[&str]) -> Recording {
    let shop = Target::start(Command::new(fixture(program)).arg("200000"));
    wait_for_cpu_time(shop.id(), 0.05);
    Record::new().args(options).for_cpu_time(shop.id(), 1.0)
}

pub fn assert_example(program: &str) {
    let routes = [("checkout", "hash_cart"), ("search", "hash_query")];
    let logical = record_example(program, &[]);
    let physical = record_example(program, &["--stacks", "physical"]);
    for (route, leaf) in routes {
        let (route, leaf) = (format!("shop::{route}"), format!("shop::{leaf}"));
        let tail = [
            "coro::task::detach",
            &route,
            "shop::quote",
            "shop::price",
            &leaf,
        ];
        let is_true = |stack: &Stack| stack.frames.windows(tail.len()).any(|part| part == tail);
        logical.score(&leaf, is_true).assert_good(&route, 100);

        let has_no_caller =
            |stack: &Stack| stack.has("coro::pool::work") && stack.within("shop::")[0] == "price";
        physical.score(&leaf, has_no_caller).assert_good(&leaf, 100);
    }

    let source = include_str!("../../../example/coroutines/shop.cpp");
    let line = |code| source.lines().position(|line| line.contains(code)).unwrap() + 1;
    let with_lines = record_example(program, &["--lines"]);
    for (function, code) in [
        ("checkout", "co_await quote(pool, hash_cart"),
        ("quote", "co_await price"),
    ] {
        let is_caller = |frame: &&String| frame.starts_with(&format!("shop::{function} ("));
        let in_price =
            |stack: &&Stack| !stack.within("shop::hash_cart (").is_empty() && !stack.admits_loss();
        let stacks = with_lines.stacks.iter().filter(in_price);
        let frames: Vec<_> = stacks
            .map(|stack| stack.frames.iter().find(is_caller).unwrap())
            .collect();
        let place = format!("shop.cpp:{})", line(code));
        assert!(
            !frames.is_empty() && frames.iter().all(|frame| frame.ends_with(&place)),
            "{frames:?}"
        );
    }
}
