//! Waiting time of Rust tasks and of the C ABI, against what the programs measure themselves.

use std::collections::HashMap;
use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, fixture, program};

const OWN: &str = "scenes::waits::";

/// Microseconds by name. Those of one name are summed.
fn measured(line: &str) -> HashMap<String, f64> {
    let mut sums = HashMap::new();
    for pair in Vec::from_iter(line.split_whitespace()).chunks(2) {
        *sums.entry(pair[0].into()).or_default() += pair[1].parse::<f64>().unwrap();
    }
    sums
}

fn play(mut target: Target, arguments: &[&str]) -> (Recording, HashMap<String, f64>) {
    let recorder = Record::new().args(arguments).pid(target.id()).start();
    target.nudge();
    let measured = measured(&target.read_line());
    let recording = recorder.interrupt();
    for stack in &recording.stacks {
        println!("{} {}", stack.frames.join(";"), stack.count);
    }
    (recording, measured)
}

fn name(frame: &str) -> &str {
    let name = frame.split(" (").next().unwrap();
    (name.strip_prefix(OWN).or(name.strip_prefix("scene::"))).unwrap_or(name)
}

/// Whether it has the frames of `path` in order. `name@mark` is at the line that ends in `// mark`.
fn passes(stack: &Stack, path: &str) -> bool {
    let mut frames = stack.frames.iter();
    path.split(';').all(|step| {
        let (function, mark) = step.split_once('@').unwrap_or((step, ""));
        frames.any(|frame| name(frame) == function && (mark.is_empty() || is_at(frame, mark)))
    })
}

fn is_at(frame: &str, mark: &str) -> bool {
    let (file, source) = match frame.starts_with(OWN) {
        true => ("waits.rs", include_str!("../scenes/src/waits.rs")),
        false => ("waits.cpp", include_str!("../c/waits.cpp")),
    };
    let line = source
        .lines()
        .position(|it| it.ends_with(&format!("// {mark}")));
    frame.ends_with(&format!("{file}:{})", line.unwrap() + 1))
}

fn under(recording: &Recording, path: &str) -> f64 {
    recording.count(|stack| passes(stack, path)) as f64
}

#[track_caller]
fn assert_near(what: &str, seen: f64, truth: f64) {
    println!("{what}: {seen:.0} µs of {truth:.0}");
    assert!((seen / truth - 1.0).abs() <= 0.05, "{what}");
}

fn assert_nothing_lost(recording: &Recording) {
    assert_eq!(recording.stats["waits_lost_by"], serde_json::json!({}));
}

#[test]
fn each_wait_counts_once_and_branches_share_their_parents_time() {
    let (recording, truth) = play(Target::scene(&["waits"]), &["--mode", "wait", "--lines"]);
    let under = |path: &str| under(&recording, path);
    assert_nothing_lost(&recording);
    for parent in ["route", "joins", "selects", "alone"] {
        assert_near(parent, under(parent), truth[parent]);
    }
    let (first, second) = (
        under("route@first query;query@query"),
        under("route@second query;query@query"),
    );
    assert_near("queries", first + second, truth["route"]);
    assert!(first > 190_000.0 && second > 380_000.0);
    assert!(under("route;query;tokio::time::sleep::Sleep;[delay]") > 570_000.0);

    assert_near("short", under("joins@join;short"), truth["short"] / 3.0);
    assert_near(
        "long",
        under("joins@join;long"),
        truth["joins"] - truth["short"] / 3.0,
    );
    assert_near(
        "loser",
        under("selects;never@never"),
        truth["selects"] / 2.0,
    );
    assert_near(
        "spawner",
        under("detaches") - under("detaches;query"),
        truth["detaches"],
    );
    assert_near("detached", under("detaches;query"), truth["short_job"]);
}

/// Without the attribute, a task's own waits stand under `timed`, and its children's under its name.
#[test]
fn a_task_that_awaits_those_it_has_spawned_has_their_time_once() {
    let (recording, truth) = play(Target::scene(&["waits"]), &["--mode", "wait"]);
    for parent in [
        "awaits_task",
        "joins_tasks",
        "awaits_in_turn",
        "drains_set",
        "awaits_thread",
    ] {
        assert_near(parent, under(&recording, parent), truth[parent]);
    }
    assert!(under(&recording, "awaits_task;plain") > 570_000.0);
    let is_own = |stack: &Stack| matches!(&stack.frames[..], [.., spawner, task] if [name(spawner), name(task)] == ["each_way", "timed"]);
    let own = recording.count(is_own);
    assert!(own < 30_000, "{own} µs are counted twice");
}

#[test]
fn waits_from_before_the_attach_to_after_the_stop_count_for_the_recording() {
    let target = Target::scene(&["waits-parked"]);
    // The second recording must not inherit anything from the first.
    for _ in 0..2 {
        let start = std::time::Instant::now();
        let record = Record::new().args(["--mode", "wait", "-d", "0.5"]);
        let recording = record.pid(target.id()).start().finish();
        let whole = under(&recording, "wants_item;[channel]");
        assert!((490_000.0..start.elapsed().as_micros() as f64).contains(&whole));
        assert_nothing_lost(&recording);
        for (path, tasks) in [
            ("park;wants_permit;[semaphore]", 10_000.0),
            ("wants_answer;[completion source]", 3.5),
            ("wants_client;[I/O]", 1.0),
            ("hangs_on_task", 1.0),
            ("hangs_on_task;never;[delay]", 1.0),
            ("hangs_on_set", 1.0),
            ("hangs_on_set;never", 1.0),
            ("hangs_on_both;never", 0.5),
        ] {
            assert_near(path, under(&recording, path), tasks * whole);
        }
    }
}

#[test]
fn a_long_poll_is_listed_and_makes_others_runnable() {
    let (recording, truth) = play(Target::scene(&["waits-starved"]), &["--mode", "wall"]);
    assert_near(
        "victim",
        under(&recording, "victim;[runnable]"),
        truth["runnable"],
    );
    assert!(under(&recording, "victim;[completion source]") > 190_000.0);
    assert!(under(&recording, "starve;hog;scenes::burn") > 0.0);

    let longest = &recording.stats["longest_polls"][0];
    let seconds = longest["longest_seconds"].as_f64().unwrap();
    assert_near("poll", seconds * 1e6, truth["poll"]);
    let innermost = longest["stack"].as_array().unwrap().last().unwrap();
    assert_eq!(name(innermost.as_str().unwrap()), "hog");
    let (_, listed) = recording.stderr.split_once("Longest polls:\n").unwrap();
    assert!(listed.lines().next().unwrap().contains("waits::hog"));
}

#[test]
fn millions_of_waits_a_second_add_up() {
    let (recording, truth) = play(Target::scene(&["waits-hot"]), &["--mode", "wait"]);
    println!("{}", recording.stats["waits_lost_by"]);
    // One of the fifty runs at any time.
    assert_near(
        "spins",
        under(&recording, "spins"),
        truth["spins"] * 49.0 / 50.0,
    );
    assert_near("route", under(&recording, "route;query"), truth["route"]);
}

#[test]
fn a_command_is_timed_from_its_start_to_its_exit() {
    let record = Record::new().args(["--mode", "wait"]);
    let recording = record.command([program("scenes").as_os_str(), "waits-command".as_ref()]);
    let line = recording
        .stderr
        .lines()
        .find_map(|it| it.strip_prefix("measured "));
    let (seen, truth) = (
        under(&recording, "route;query"),
        measured(line.unwrap())["route"],
    );
    // The first query loses the time until the ring is found, which takes a turn on a CPU.
    println!("{seen} µs of {truth}");
    assert!(seen > 400_000.0 && seen <= truth);
    assert!(under(&recording, "wants_permit") > 0.0);
}

#[test]
fn coroutines_and_polled_tasks_of_the_c_abi_have_their_waits() {
    let mut target = Target::start(&mut Command::new(fixture("waits")));
    assert_eq!(target.read_line(), "ready");
    let (recording, truth) = play(target, &["--mode", "wait", "--lines"]);
    let under = |path: &str| under(&recording, path);
    assert_nothing_lost(&recording);
    assert_near(
        "route",
        under("main;route@route;query@query"),
        truth["route"],
    );
    assert!(under("route;query;[delay]") > 380_000.0);
    assert!(under("main;hangs;query@query;[completion source]") >= truth["route"]);
    let runnable = under("main;poll_by_hand;step;[runnable]");
    assert_near("runnable", runnable, truth["runnable"]);
    assert_near(
        "waiting",
        under("main;poll_by_hand;step") - runnable,
        truth["waiting"],
    );
}
