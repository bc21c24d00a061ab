//! `--mode wait` and `--mode wall` on .NET 8 to 10, against the times that the app measured.

use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use awaitscope_tests::truth::{Truth, table};
use awaitscope_tests::{
    Record, Recorder, Recording, Stack, cpu_time, eventually, watchdog_of, workspace,
};
use rustix::process::{Pid, Signal, kill_process};

const APP: &str = "tests/dotnet-apps/waits";

fn start(runtime: &Runtime) -> Running {
    let app = Sdk::version(8).project(APP).build();
    let mut running = Running::spawn(&mut runtime.command(&app));
    assert_eq!(running.read_line(), "ready");
    running
}

fn ask(app: &mut Running, command: &str) -> String {
    app.ask(command).trim_end_matches('\n').into()
}

fn record(app: &Running, flags: &[&str]) -> Recorder {
    Record::new().args(flags).pid(app.id()).start()
}

fn finish(recorder: Recorder) -> Recording {
    let recording = recorder.interrupt();
    assert!(recording.status.success());
    let stacks = recording.stacks.iter().filter(|it| it.count >= 1000);
    stacks.for_each(|it| println!("{} {}", it.frames.join(";"), it.count));
    recording
}

fn names(stack: &Stack) -> String {
    let names = (stack.frames.iter()).map(|it| it.split_once(" (").map_or(&**it, |it| it.0));
    Vec::from_iter(names).join(";")
}

/// Microseconds.
fn time_of(recording: &Recording, stack: &str) -> f64 {
    recording.count(|it| names(it) == stack) as f64
}

#[track_caller]
fn assert_near(what: &str, recorded: f64, stated: f64) {
    assert!(
        (recorded / stated - 1.0).abs() < 0.05,
        "{what}: {recorded} for {stated}"
    );
}

#[test]
fn waits_count_once_under_their_callers_on_every_runtime() {
    for runtime in Runtime::all() {
        let mut app = start(&runtime);
        let recorder = record(&app, &["--mode", "wait", "--lines"]);
        let began = Instant::now();
        assert_eq!(ask(&mut app, "sources"), "2");
        let truth = Truth::parse(&ask(&mut app, "play"));
        let until_release = began.elapsed().as_micros() as f64;
        ask(&mut app, "release");
        let starved: f64 = ask(&mut app, "starve").parse().unwrap();
        let recording = finish(recorder);
        assert_eq!(ask(&mut app, "sources"), "0");
        assert!(!recording.stderr.contains("warning"));
        assert!(recording.stderr.contains("task events"));
        // Idle threads spin, which on a busy machine can use up the budget for walks.
        let lost = recording.stats["waits_lost_by"].as_object().unwrap();
        assert!(lost.keys().all(|it| it == "switch_not_walked"), "{lost:?}");

        let verdict = truth.judge_without_stalls(&recording);
        println!("{}", table(&[(&runtime.to_string(), &verdict.waits)]));
        verdict.assert_none_wrong();
        for (leaf, tally) in &verdict.waits {
            assert_near(leaf, tally.right as f64, tally.stated as f64);
        }
        assert_lines_and_causes(&recording);
        assert_lasting(&recording, until_release);
        assert_starved(&recording, starved / 1e3);
    }
}

fn assert_lines_and_causes(recording: &Recording) {
    let source = std::fs::read_to_string(workspace().join(APP).join("Scenes.cs")).unwrap();
    let at = |comment| {
        let line = 1 + source.lines().position(|it| it.ends_with(comment)).unwrap();
        let is_there = |frame: &str| {
            frame.starts_with("Scenes.Lines") && frame.ends_with(&format!(":{line})"))
        };
        recording.count(
            |it| matches!(&it.frames[..], [frame, cause] if is_there(frame) && cause == "[delay]"),
        )
    };
    let (short, long) = (at("// short"), at("// long"));
    assert!(short > 380_000 && long > 1_140_000, "{short}, {long}");
    for stack in [
        "Scenes.First;[task]",
        "Scenes.Second;[task]",
        "Scenes.Consume;Scenes.Read;[channel]",
    ] {
        assert!(time_of(recording, stack) > 1_000_000.0, "{stack}");
    }
}

/// One wait spans the recording, one ends in it, and three branches begin then and outlast it.
fn assert_lasting(recording: &Recording, until_release: f64) {
    let all = 1e6 * recording.stats["seconds"].as_f64().unwrap();
    assert_near(
        "hung",
        time_of(recording, "Lasting.Hung;Lasting.HungLeaf;[semaphore]"),
        all,
    );
    let early = time_of(recording, "Lasting.Early;Lasting.EarlyLeaf");
    let late = time_of(
        recording,
        "Lasting.Early;Lasting.LateLeaf;[completion source]",
    );
    assert!(
        early > 0.95 * until_release && late > 200_000.0,
        "{early}, {late}"
    );
    assert_near("early and late", early + late, all);
    let of_class = recording.count(|it| it.frames[0].starts_with("Lasting."));
    assert_near("both roots", of_class as f64, 2.0 * all);
}

fn assert_starved(recording: &Recording, stated: f64) {
    assert_near(
        "runnable",
        time_of(recording, "Starved.Victim;[runnable]"),
        stated,
    );
    let polls = recording.stats["longest_polls"].as_array().unwrap();
    let is_hog = |poll: &&serde_json::Value| poll["stack"] == serde_json::json!(["Starved.Hog"]);
    let longest = &polls.iter().find(is_hog).unwrap()["longest_seconds"];
    assert!(longest.as_f64().unwrap() >= 0.5);
}

#[test]
fn a_cpu_profile_leaves_the_events_off_and_a_wall_profile_has_both_times() {
    let mut app = start(Sdk::newest().runtime());
    let recorder = record(&app, &[]);
    assert_eq!(ask(&mut app, "sources"), "0");
    assert_eq!(finish(recorder).stat("task_events"), 0);

    let recorder = record(&app, &["--mode", "wall"]);
    let starved: f64 = ask(&mut app, "starve").parse().unwrap();
    let recording = finish(recorder);
    assert_near(
        "runnable",
        time_of(&recording, "Starved.Victim;[runnable]"),
        starved / 1e3,
    );
    assert!(
        recording.count(|it| it.has_in_order(&["Starved.Hog", "System.Threading.Thread.SpinWait"]))
            > 0
    );
}

/// Until the agent has used next to no CPU time for a second.
fn wait_until_caught_up(recorder: &Recorder) {
    eventually("an agent that has read all events", || {
        let before = cpu_time(recorder.id());
        std::thread::sleep(Duration::from_secs(1));
        (cpu_time(recorder.id()) - before < Duration::from_millis(30)).then_some(())
    });
}

/// An agent that is frozen with its watchdog reads nothing, so the runtime's buffer fills.
#[test]
fn dropped_events_are_counted_and_give_no_wrong_parent() {
    let mut app = start(Sdk::newest().runtime());
    let recorder = record(&app, &["--mode", "wait"]);
    ask(&mut app, "flood 1000");
    let watchdog = Pid::from_raw(watchdog_of(recorder.id()).unwrap() as i32).unwrap();
    kill_process(watchdog, Signal::STOP).unwrap();
    recorder.signal(Signal::STOP);
    ask(&mut app, "flood 60000");
    recorder.signal(Signal::CONT);
    kill_process(watchdog, Signal::CONT).unwrap();
    wait_until_caught_up(&recorder);
    ask(&mut app, "flood 1000");
    let truth = Truth::parse(&ask(&mut app, "play"));
    let recording = finish(recorder);
    assert!(recording.stats["waits_lost_by"]["task_events_lost"].as_u64() > Some(0));
    assert!(recording.stat("events_dropped") > 0 && recording.stderr.contains("were dropped"));
    // Two tasks wait all along, two in the floods, and the scenes' for under 2.4 s each.
    let seconds = |name| recording.stats[name].as_f64().unwrap();
    assert!(seconds("waiting_seconds") < 4.0 * seconds("seconds") + 16.0 * 2.4);
    for (route, other) in [("Left", "Right"), ("Right", "Left")] {
        let under = |caller| {
            recording.count(|it| {
                it.has(&format!("Flood.{caller}")) && it.has(&format!("Flood.{route}Leaf"))
            })
        };
        assert!(under(route) > 0 && under(other) == 0);
    }
    let verdict = truth.judge_without_stalls(&recording);
    verdict.assert_none_wrong();
    let chain = &verdict.waits["ChainLeaf"];
    assert_near("after the loss", chain.right as f64, chain.stated as f64);
}
