//! Holds the stacks and waits of .NET 8 to 10 against what `dotnet-apps/truth` states, and prints the tables
//! of `docs/accuracy.md`.

use std::os::unix::process::CommandExt;
use std::sync::{Mutex, PoisonError};

use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use awaitscope_tests::Record;
use awaitscope_tests::truth::{Tallies, Truth, Verdict, sum, table};
use rustix::process::setpriority_process;

/// Starts the name of a scene that provokes a known limit.
const HOLE: &str = "hole: ";

struct Mode {
    /// Of the app.
    arguments: &'static [&'static str],
    /// Of the recording.
    options: &'static [&'static str],
    /// The command that makes the app state what is compared.
    question: &'static str,
    rounds: u32,
    /// The other scenes that provoke one in this mode.
    holes: &'static [&'static str],
}

struct Outcome {
    runtime: String,
    verdict: Verdict,
    with_stalls: Verdict,
}

impl Mode {
    fn is_hole(&self, construct: &str) -> bool {
        construct.starts_with(HOLE) || self.holes.contains(&construct)
    }
}

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|it| it.parse().expect(name))
}

fn judge(runtime: &Runtime, mode: &Mode) -> Outcome {
    // The app keeps two cores busy.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);

    let project = Sdk::version(8).project("tests/dotnet-apps/truth");
    let mut command = runtime.command(&project.input("tests/dotnet-apps/Common.cs").build());
    let seed = setting("AWAITSCOPE_TEST_SEED").unwrap_or(0) + runtime.major();
    command.args(["--seed", &seed.to_string()]);
    // A caller that other programs keep from the CPU reaches its await after its callee has run.
    // SAFETY: one system call, which is sound between fork and exec.
    unsafe { command.pre_exec(|| Ok(setpriority_process(None, -10)?)) };
    let mut app = Running::spawn(command.args(mode.arguments));
    assert_eq!(app.read_line(), "ready");

    if mode.question == "waits" {
        // The first events make the runtime compile code, which the app would take for waiting.
        let recorder = Record::new()
            .args(mode.options)
            .quiet()
            .pid(app.id())
            .start();
        app.ask("warm");
        recorder.interrupt();
    }
    let recorder = Record::new().args(mode.options).pid(app.id()).start();
    let rounds = mode.rounds * setting("AWAITSCOPE_TEST_TIMES").unwrap_or(1);
    // The first round shows the agent all types. What it loses until it knows them counts too.
    app.ask("1");
    recorder.wait_until_idle();
    app.ask(&(rounds - 1).to_string());
    let recording = recorder.interrupt();
    assert!(recording.status.success() && !recording.stderr.contains("warning"));
    let statements = app.ask(mode.question);
    let truth = Truth::parse(&statements);
    Outcome {
        runtime: runtime.to_string(),
        verdict: truth.judge_without_stalls(&recording),
        with_stalls: truth.judge(&recording),
    }
}

fn rows(tallies: &Tallies, wanted: impl Fn(&str) -> bool) -> Tallies {
    let rows = tallies.clone().into_iter();
    rows.filter(|(construct, _)| wanted(construct)).collect()
}

/// Prints the tables, and fails on a false caller.
fn judge_all(mode: &Mode, part: fn(&Verdict) -> &Tallies) -> Vec<Outcome> {
    let outcomes = Vec::from_iter(Runtime::all().iter().map(|it| judge(it, mode)));
    for of_holes in [false, true] {
        let of_one = |it: &Outcome| rows(part(&it.verdict), |row| mode.is_hole(row) == of_holes);
        let columns = Vec::from_iter(outcomes.iter().map(of_one));
        let names = outcomes.iter().map(|it| &*it.runtime);
        println!("{}", table(&Vec::from_iter(names.zip(&columns))));
    }
    (outcomes.iter()).for_each(|it| it.with_stalls.assert_none_wrong());
    outcomes
}

#[test]
fn samples_stand_under_their_true_callers() {
    let mode = Mode {
        arguments: &["--work", "70000"],
        options: &["-F", "1999"],
        question: "stacks",
        // Some 20 samples are lost until the agent knows all types, which must be far under 1%.
        rounds: 240,
        holes: &[],
    };
    for Outcome {
        runtime, verdict, ..
    } in judge_all(&mode, |verdict| &verdict.samples)
    {
        let tallies = rows(&verdict.samples, |row| !mode.is_hole(row));
        for (construct, tally) in &tallies {
            let is_good = tally.right >= 30 && tally.share_right() >= 0.85;
            assert!(is_good, "{runtime}, {construct}: {tally:?}");
        }
        let all = sum(&tallies);
        assert!(all.share_right() >= 0.99, "{runtime}: {all:?}");
    }
}

#[test]
fn waits_stand_under_their_true_callers_for_their_true_time() {
    let mode = Mode {
        arguments: &["--work", "1", "--pause", "300", "--graphs-without-contexts"],
        options: &["--mode", "wait"],
        question: "waits",
        rounds: 2,
        holes: &["pooled method or iterator on a context"],
    };
    for outcome in judge_all(&mode, |verdict| &verdict.waits) {
        let Outcome {
            runtime,
            verdict,
            with_stalls,
        } = outcome;
        for stack in verdict.incomplete.iter().filter(|it| it.count > 50_000) {
            println!("{runtime}: {} {}", stack.frames.join(";"), stack.count);
        }
        let tallies = rows(&verdict.waits, |row| !mode.is_hole(row));
        for (construct, tally) in &tallies {
            // A yield or a cached read is over in about the time that its events take to write.
            let slack = tally.stated.max(tallies["Task.Delay"].stated) / 20;
            let most = with_stalls.waits[construct].total();
            let is_near = tally.total() <= tally.stated + slack && tally.stated <= most + slack;
            let is_right = tally.right > 0 && tally.total() - tally.right <= slack;
            assert!(is_near && is_right, "{runtime}, {construct}: {tally:?}");
        }
        let all = sum(&tallies);
        assert!(all.share_right() >= 0.99, "{runtime}: {all:?}");
    }
}
