//! Threads that leave the CPU inside async code. Each program measures its own blocks.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Instant;

use awaitscope_dotnet_sdk::Sdk;
use awaitscope_tests::{
    Diagnosis, Record, Recording, Stack, Target, agent, eventually, fixture, program,
};
use rustix::process::Signal;

const BLOCKED: &str = "[blocked]";
const RUNNABLE: &str = "[runnable]";
const NESTED_EXECUTOR: &str = "tokio::runtime::park::CachedParkThread::block_on";
const HUNG_TASK: [&str; 3] = [
    "scenes::blocking::start_to_hang",
    "scenes::blocking::hung_task",
    "scenes::blocking::deadlocks",
];

/// One round of a program. Times are in microseconds.
struct Round {
    recording: Recording,
    /// By function, as the program tells.
    measured: Vec<(String, u64)>,
    /// The recording lasted at least and at most this long.
    shortest: u64,
    longest: u64,
}

impl Round {
    fn play(target: &mut Target, options: &[&str]) -> Self {
        let start = Instant::now();
        let recorder = Record::new().args(options).pid(target.id()).start();
        let nudged = Instant::now();
        target.nudge();
        let lines = std::iter::repeat_with(|| target.read_line());
        let parse = |line: String| {
            let (name, time) = line.split_once(' ').unwrap();
            (name.to_owned(), time.parse().unwrap())
        };
        let measured = lines.take_while(|it| it != "done").map(parse).collect();
        let shortest = nudged.elapsed().as_micros() as u64;
        let recording = recorder.interrupt();
        assert!(recording.status.success());
        Self {
            recording,
            measured,
            shortest,
            longest: start.elapsed().as_micros() as u64,
        }
    }

    fn time(&self, marker: &str, wanted: impl Fn(&Stack) -> bool) -> u64 {
        (self.recording).count(|stack| stack.has(marker) && wanted(stack))
    }

    /// `function` was off the CPU as long as `name` measured, mostly with `marker` under `callers`.
    #[track_caller]
    fn assert_measured(&self, name: &str, function: &str, marker: &str, callers: &[&str]) {
        let (_, measured) = self.measured.iter().find(|it| it.0 == name).unwrap();
        let time = |marker| self.time(marker, |stack| stack.has(function));
        let found = time(BLOCKED) + time(RUNNABLE);
        println!("{name}: {found} of {measured} µs");
        assert!(20 * found.abs_diff(*measured) <= *measured, "{name}");
        let path = [callers, &[function]].concat();
        let score = self.recording.score_where(
            |stack| stack.has(function) && stack.has(marker),
            |stack| stack.has_in_order(&path) && stack.frames.last().unwrap() == marker,
        );
        assert!(score.wrong.is_empty(), "{:?}", score.wrong[0]);
        assert!(2 * score.right > found, "{name}: {score:?}");
    }

    /// The thread at `path` was blocked from before the attach until after the stop.
    #[track_caller]
    fn assert_hung(&self, path: &[&str]) {
        let found = self.time(BLOCKED, |stack| stack.has_in_order(path));
        let expected = self.shortest * 19 / 20..=self.longest;
        assert!(expected.contains(&found), "{found} outside {expected:?}");
    }

    /// Any one idle thread would add the whole recording.
    #[track_caller]
    fn assert_none_idle(&self, is_expected: impl Fn(&Stack) -> bool) {
        let others = self.recording.stacks.iter();
        let others = Vec::from_iter(others.filter(|it| it.has(BLOCKED) && !is_expected(it)));
        let time: u64 = others.iter().map(|stack| stack.count).sum();
        assert!(time < self.shortest / 2, "{others:#?}");
    }
}

fn start(command: &mut Command) -> Target {
    let mut target = Target::start(command);
    assert_eq!(target.read_line(), "ready");
    target
}

#[test]
fn rust_tasks_show_where_they_block_and_idle_threads_do_not() {
    let full = |name: &str| format!("scenes::blocking::{name}");
    for mode in ["wait", "wall"] {
        let round = Round::play(&mut Target::scene(&["blocking"]), &["--mode", mode]);
        let (spawner, request) = (&*full("every_way"), &*full("request"));
        for name in ["sleeps", "locks", "reads", "nests"] {
            round.assert_measured(name, &full(name), BLOCKED, &[spawner, request]);
        }
        for (name, marker) in [("works_aside", BLOCKED), ("is_preempted", RUNNABLE)] {
            round.assert_measured(name, &full(name), marker, &[spawner]);
        }
        let nested = [spawner, request, &full("nests"), NESTED_EXECUTOR];
        assert!(round.time(BLOCKED, |stack| stack.has_in_order(&nested)) > 500_000);
        round.assert_hung(&HUNG_TASK[1..]);
        round.assert_none_idle(|stack| {
            let is_measured = round.measured.iter().any(|it| stack.has(&full(&it.0)));
            is_measured || stack.has(HUNG_TASK[2]) || stack.has(NESTED_EXECUTOR)
        });
        assert_eq!(round.recording.stat("taken") > 0, mode == "wall");
        let worst = round.recording.stats["worst_blocking"].to_string();
        assert!(worst.contains(HUNG_TASK[2]), "{worst}");
        assert!(!worst.contains("works_aside"), "{worst}");
        let said = round
            .recording
            .stderr
            .split_once("blocked in async code:\n");
        let first = said.unwrap().1.lines().next().unwrap();
        assert!(first.contains(HUNG_TASK[2]), "{first}");
        let polls = round.recording.stats["longest_polls"].as_array().unwrap();
        assert!(polls[0]["longest_seconds"].as_f64().unwrap() >= 1.0);
    }
}

#[test]
fn a_long_block_shows_among_more_short_ones_than_are_walked() {
    let mut target = Target::scene(&["blocking-storm"]);
    let recorder = Record::new().args(["--mode", "wait"]);
    let recorder = recorder.pid(target.id()).start();
    target.nudge();
    let measured = target.read_line();
    assert_eq!(target.read_line(), "done");
    wait_until_all_sleep(target.id());
    // Only a block of this length is sure to be looked for.
    std::thread::sleep(std::time::Duration::from_millis(10));
    let recording = recorder.interrupt();
    let time = |function: &str| {
        let path = ["scenes::blocking::storm", function];
        recording.count(|it| it.has_in_order(&path) && (it.has(BLOCKED) || it.has(RUNNABLE)))
    };
    let short = time("scenes::blocking::bounces");
    let measured: u64 = measured.split_once(' ').unwrap().1.parse().unwrap();
    println!("bounces: {short} of {measured} µs");
    // It is an estimate, and on a busy machine a few preemptions make up most of it.
    assert!((measured / 3..measured * 5).contains(&short));
    assert!(time(HUNG_TASK[2]) >= 10_000);
}

fn wait_until_all_sleep(pid: u32) {
    eventually("sleeping threads", || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let mut calls = threads.map(|it| std::fs::read(it.unwrap().path().join("syscall")));
        (calls.all(|call| call.is_ok_and(|call| !call.starts_with(b"running")))).then_some(())
    });
}

#[test]
fn a_command_that_hangs_at_once_shows_where() {
    let (input, keeps_it_running) = std::io::pipe().unwrap();
    let (said, output) = std::io::pipe().unwrap();
    let record = Record::new().args(["--mode", "wait", "--"]);
    let record = record.args([program("scenes")]).args(["blocking"]);
    let recorder = record.start_with(|command| {
        command.stdin(input).stdout(output);
    });
    let first = BufReader::new(said).lines().next();
    assert_eq!(first.unwrap().unwrap(), "ready");
    wait_until_all_sleep(awaitscope_tests::child_of(recorder.id()));
    eventually("the agent to find the ring", || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", recorder.id()));
        maps.unwrap().contains("memfd:awaitscope").then_some(())
    });
    recorder.wait_until_idle();
    drop(keeps_it_running);
    let recording = recorder.finish();
    assert!(recording.count(|it| it.has(BLOCKED) && it.has_in_order(&HUNG_TASK)) > 0);
}

#[test]
fn doctor_tries_the_program_on_context_switches() {
    Diagnosis::run(&[], &[]).assert("context switches", "ok", &["through a sleep"]);
}

#[test]
fn continuations_of_the_c_abi_show_where_they_block() {
    let mut target = start(&mut Command::new(fixture("blocking")));
    let round = Round::play(&mut target, &["--mode", "wait"]);
    let callers = ["app_outer", "app_inner"];
    round.assert_measured("app_sleeps", "app_sleeps", BLOCKED, &callers);
    round.assert_hung(&["app_outer", "app_inner", "app_hangs"]);
    round.assert_none_idle(|stack| stack.has("app_sleeps") || stack.has("app_hangs"));
    assert!((round.recording.stderr).contains("app_outer > app_inner > app_hangs ("));
}

#[test]
fn report_finds_the_blocks_in_a_perf_data() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    std::fs::write(file("input"), "\n").unwrap();
    let mut perf = Command::new("perf");
    perf.args("record -q -o perf.data -N -k mono -g -e cpu-clock".split(' '));
    perf.args("-e context-switches/period=1/ --switch-events --".split(' '));
    perf.arg(fixture("blocking")).current_dir(&folder);
    let played = perf.stdin(File::open(file("input")).unwrap()).output();
    let played = String::from_utf8(played.unwrap().stdout).unwrap();
    let measured: u64 = played.split_whitespace().nth(2).unwrap().parse().unwrap();

    let mut report = Command::new(agent());
    report.args("report perf.data --mode wait --stats s.json -o p.folded".split(' '));
    let output = report.current_dir(&folder).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let recording = Recording::read(&file("p.folded"), &file("s.json"), output.status, said);
    println!("{}{:#?}", recording.stderr, recording.stacks);
    let found = recording.count(|stack| stack.has("app_sleeps"));
    assert!(20 * found.abs_diff(measured) <= measured, "{measured}");
    let hung = recording.count(|stack| stack.has("pause") && stack.has(BLOCKED));
    assert!(hung > 2 * measured * 9 / 10);
    let idle = recording.count(|it| it.has(BLOCKED) && !it.has("app_sleeps") && !it.has("pause"));
    assert!(idle < measured / 2);
    let (_, worst) = recording.stderr.split_once("blocked in async").unwrap();
    assert!(worst.contains("app_sleeps"));
}

#[test]
fn dotnet_tasks_show_where_they_block_and_idle_threads_do_not() {
    let app = Sdk::version(8).project("tests/dotnet-apps/blocks").build();
    let is_expected = |stack: &Stack| !stack.within("Blocks.").is_empty();
    for major in [8, 10] {
        println!("--- .NET {major}");
        let sockets = tempfile::tempdir().unwrap();
        let mut command = Sdk::version(major).command(&app);
        let mut target = start(command.env("TMPDIR", sockets.path()));
        let round = Round::play(&mut target, &["--mode", "wait"]);
        for way in ["Waits", "TakesResult", "Locks", "Sleeps"] {
            let name = &format!("Blocks.{way}");
            round.assert_measured(name, name, BLOCKED, &["Request.Outer", "Request.Inner"]);
        }
        let name = "Blocks.WorksAside";
        round.assert_measured(name, name, BLOCKED, &["Request.AwaitAside"]);
        round.assert_hung(&["Hung.Outer", "Hung.Inner", "Blocks.Hangs"]);
        round.assert_none_idle(is_expected);

        // Without a join, the frames alone tell async code from an idle pool.
        if major == 10 {
            let round = Round::play(&mut target, &["--mode", "wait", "--stacks", "physical"]);
            round.assert_measured("Blocks.Waits", "Blocks.Waits", BLOCKED, &[]);
            round.assert_hung(&["Blocks.Hangs"]);
            round.assert_none_idle(is_expected);
        }
    }
}

#[test]
fn a_dotnet_thread_that_is_blocked_for_longer_than_its_session_keeps_its_names() {
    let sdk = Sdk::version(8);
    let app = sdk.project("tests/dotnet-apps/blocks").build();
    let sockets = tempfile::tempdir().unwrap();
    let mut target = start(sdk.command(&app).env("TMPDIR", sockets.path()));
    // An accepted connection is listed with the path of its listener.
    let connections = || {
        let all = std::fs::read_to_string("/proc/net/unix").unwrap();
        all.matches(sockets.path().to_str().unwrap()).count() - 1
    };
    let record = Record::new().args(["--mode", "wait"]);
    let mut recorder = record.pid(target.id()).start();
    target.nudge();
    while target.read_line() != "done" {}
    recorder.signal(Signal::STOP);
    eventually("the sessions' end", || (connections() == 0).then_some(()));
    recorder.signal(Signal::CONT);
    recorder.wait_for("awaitscope was stopped");
    eventually("new sessions", || (connections() > 0).then_some(()));
    let recording = recorder.interrupt();
    assert!(recording.status.success());
    let hung = ["Hung.Outer", "Hung.Inner", "Blocks.Hangs", BLOCKED];
    assert!(recording.count(|stack| stack.has_in_order(&hung)) > 1_000_000);
}
