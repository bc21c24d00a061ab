//! Holds the stacks of .NET 8 to 10 against what `dotnet-apps/truth` states, and prints the tables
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
    /// The commands that make the app state what is compared.
    questions: &'static [&'static str],
    rounds: u32,
}

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|it| it.parse().expect(name))
}

/// Sends a command, and returns the answer.
fn ask(app: &mut Running, command: &str) -> String {
    app.write_line(command);
    let lines = std::iter::repeat_with(|| app.read_line() + "\n");
    lines.take_while(|line| line != "done\n").collect()
}

fn judge(runtime: &Runtime, mode: &Mode) -> Verdict {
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

    let recorder = Record::new().args(mode.options).pid(app.id()).start();
    let rounds = mode.rounds * setting("AWAITSCOPE_TEST_TIMES").unwrap_or(1);
    // The first round shows the agent all types. What it loses until it knows them counts too.
    ask(&mut app, "1");
    recorder.wait_until_idle();
    ask(&mut app, &(rounds - 1).to_string());
    let recording = recorder.interrupt();
    assert!(recording.status.success() && !recording.stderr.contains("warning"));
    let answers = mode.questions.iter().map(|it| ask(&mut app, it));
    let verdict = Truth::parse(&answers.collect::<String>()).judge(&recording);
    verdict
}

/// Prints the tables, fails on a false caller, and returns each runtime's tallies without the holes.
fn judge_all(mode: &Mode, part: fn(&Verdict) -> &Tallies) -> Vec<(String, Tallies)> {
    let runtimes = Runtime::all().into_iter();
    let verdicts: Vec<_> = runtimes
        .map(|it| (it.to_string(), judge(&it, mode)))
        .collect();
    let rows = |of_holes: bool| -> Vec<(String, Tallies)> {
        let of_one = |(runtime, verdict): &(String, Verdict)| {
            let mut tallies = part(verdict).clone();
            tallies.retain(|construct, _| construct.starts_with(HOLE) == of_holes);
            (runtime.clone(), tallies)
        };
        verdicts.iter().map(of_one).collect()
    };
    for columns in [rows(false), rows(true)] {
        let columns: Vec<_> = columns.iter().map(|it| (&*it.0, &it.1)).collect();
        println!("{}", table(&columns));
    }
    verdicts.iter().for_each(|it| it.1.assert_none_wrong());
    rows(false)
}

#[test]
fn samples_stand_under_their_true_callers() {
    let mode = Mode {
        arguments: &["--work", "70000"],
        options: &["-F", "1999"],
        questions: &["stacks"],
        rounds: 80,
    };
    for (runtime, tallies) in judge_all(&mode, |verdict| &verdict.samples) {
        for (construct, tally) in &tallies {
            let is_good = tally.right >= 10 && tally.share_right() >= 0.85;
            assert!(is_good, "{runtime}, {construct}: {tally:?}");
        }
        let all = sum(&tallies);
        assert!(all.share_right() >= 0.99, "{runtime}: {all:?}");
    }
}
