//! Runtimes that start, end, hang or cannot be asked. Each case is said, and keeps what was recorded.

mod kills;
mod liars;
mod mock;
#[path = "../../../dotnet/tests/support/mod.rs"]
mod support;
mod tangles;

use std::process::Command;

use awaitscope_dotnet_sdk::{App, Running, Runtime, Sdk};
use awaitscope_tests::{MemoryCap, Record, Recorder, Recording, Stack, wait_for_cpu_time};

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// The words that leave an agent this much memory, beside the 64 MiB that its sampler only reserves.
fn capped(mebibytes: u64) -> [String; 3] {
    let data = format!("--data={}", (64 + mebibytes) << 20);
    ["prlimit".into(), data, "--cpu=60".into()]
}

fn build(runtime: &Runtime) -> App {
    runtime.sdk().project("tests/dotnet-apps/stand-in").build()
}

fn start_with(commands: &[&str], prepare: impl FnOnce(&mut Command)) -> Running {
    let sdk = Sdk::newest();
    let mut command = sdk.command(&build(sdk.runtime()));
    prepare(command.args(commands));
    let mut running = Running::spawn(&mut command);
    assert_eq!(running.read_line(), "ready");
    running
}

/// An app, and a recording of it that has some samples by now.
fn under_way(commands: &[&str]) -> (Running, Recorder) {
    let app = start_with(commands, |_| {});
    let recorder = Record::new().pid(app.id()).start();
    // Well past the 400 ms that a sample waits, so that some are joined before anything happens.
    wait_for_cpu_time(app.id(), 1.5);
    (app, recorder)
}

fn ask(app: &mut Running, command: &str) -> String {
    app.write_line(command);
    app.read_line()
}

fn tell(app: &mut Running, command: &str) {
    assert_eq!(ask(app, command), "done");
}

/// Each leaf is under its own route of `class` as a rule, and never under the other.
#[track_caller]
fn assert_routed(stacks: &[Stack], class: &str) {
    for (route, other) in [("Left", "Right"), ("Right", "Left")] {
        let leaf = format!("Work.For{route}");
        let under = |frame: &str| {
            let stacks = stacks.iter().filter(|it| it.has(&leaf) && it.has(frame));
            stacks.map(|it| it.count).sum::<u64>()
        };
        let [right, wrong] = [route, other].map(|it| under(&format!("{class}.{it}")));
        let all = under(&leaf);
        assert!(
            right > 50 && 4 * right > 3 * all && wrong == 0,
            "{leaf}: {right} right and {wrong} wrong of {all}"
        );
    }
}

#[track_caller]
fn assert_says(profile: &Recording, text: &str) {
    assert!(profile.status.success());
    assert_eq!(profile.stderr.matches(text).count(), 1, "{text}");
    assert!(profile.stat("samples") > 100);
}

#[track_caller]
fn assert_joined(profile: &Recording) {
    let under = |route| profile.count(|stack| stack.has("Work.ForLeft") && stack.has(route));
    // A few have no route at all: it had not yet reached its await.
    assert!(under("Routes.Left") > 50);
    assert_eq!(under("Routes.Right"), 0);
}

/// Records `command` to its end, in its own environment.
fn launch(flags: &[&str], command: &Command) -> Recording {
    let temporary = tempfile::tempdir().unwrap();
    let record = Record::new().args(flags).args(["--"]);
    let record = record
        .args([command.get_program()])
        .args(command.get_args());
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    let recorder = record.start_with(|agent| {
        agent.envs(variables).env("TMPDIR", temporary.path());
    });
    let profile = recorder.finish();
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    profile
}

/// The agent has room for some 26,000 of the 40,000, so it must forget them and name them again.
#[test]
fn more_addresses_than_fit_keep_their_names() {
    let app = start_with(&["roam"], |_| {});
    let cap = MemoryCap::of(128);
    let record = Record::new().under(cap.words()).args(["-F", "299"]);
    let profile = record.for_cpu_time(app.id(), 2.0);
    assert!(profile.status.success() && !profile.stderr.contains("warning"));
    let is_whole = |stack: &Stack| {
        let descents = stack.frames.iter().filter(|it| it.ends_with("Descend"));
        stack.has("Roam.Inner") && descents.count() == 301
    };
    let [all, whole] = [false, true]
        .map(|only_whole| profile.count(|it| it.has("Work.Burn") && (!only_whole || is_whole(it))));
    assert!(all > 300 && whole == all, "{whole} of {all}");
}

#[test]
fn diagnostics_that_are_switched_off_are_named() {
    let app = start_with(&["await"], |it| _ = it.env("DOTNET_EnableDiagnostics", "0"));
    let profile = Record::new().for_cpu_time(app.id(), 0.3);
    assert_says(&profile, "switched off by DOTNET_EnableDiagnostics=0");
    assert_eq!(
        (profile.stat("sessions_failed"), profile.stat("joined")),
        (1, 0)
    );
}

#[test]
fn a_runtime_with_no_socket_is_sampled_all_the_same() {
    let app = start_with(&["await"], |it| _ = it.env("TMPDIR", "/proc/self"));
    let profile = Record::new().for_cpu_time(app.id(), 0.3);
    assert_says(&profile, "no diagnostics socket in /proc/self");
}

#[test]
fn a_socket_that_never_answers_is_given_up() {
    let (mut app, recorder) = under_way(&["relay", "hang", "await"]);
    assert_says(&recorder.interrupt(), "socket was silent");
    tell(&mut app, "burn 1");
}

#[test]
fn a_socket_that_hangs_at_the_stop_keeps_what_came_before() {
    let (mut app, recorder) = under_way(&["relay", "await"]);
    tell(&mut app, "hang");
    let profile = recorder.interrupt();
    assert_says(&profile, "socket was silent");
    assert_joined(&profile);
}

#[test]
fn a_stream_that_is_cut_in_mid_block_keeps_what_came_before() {
    let (mut app, mut recorder) = under_way(&["relay", "await"]);
    tell(&mut app, "cut");
    recorder.wait_for("cut in mid-block");
    let profile = recorder.interrupt();
    assert_says(&profile, "cut in mid-block");
    assert_eq!(profile.stat("sessions_failed"), 1);
    assert_joined(&profile);
}

#[test]
fn a_target_that_exits_ends_the_recording() {
    let (mut app, recorder) = under_way(&["await"]);
    app.write_line("exit 3");
    let profile = recorder.finish();
    assert_says(&profile, "has exited");
    assert!(!profile.stderr.contains("warning"));
    assert_joined(&profile);
    assert_eq!(app.wait().code(), Some(3));
}

#[test]
fn a_target_that_is_killed_ends_the_recording() {
    let (mut app, recorder) = under_way(&["await"]);
    app.kill();
    let profile = recorder.finish();
    assert_says(&profile, "has exited");
    assert_says(&profile, "as when its process is killed");
    assert_joined(&profile);
}

#[test]
fn a_command_is_named_from_its_start_whether_or_not_it_is_suspended() {
    for runtime in Runtime::all() {
        let mut command = runtime.command(&build(&runtime));
        command.args(["burn 500", "exit 7"]);
        for flags in [&[][..], &["--suspend"], &["--suspend", "--bridge"]] {
            let profile = launch(flags, &command);
            assert_eq!(profile.status.code(), Some(7), "{runtime}");
            assert!(!profile.stderr.contains("warning"), "{runtime}");
            assert!(profile.count(|stack| stack.has("Work.Burn")) > 20);
        }
    }
}

#[test]
fn a_runtime_that_waits_for_a_tool_is_traced_and_resumed() {
    let sdk = Sdk::newest();
    let mut command = sdk.command(&build(sdk.runtime()));
    command.env("DOTNET_DefaultDiagnosticPortSuspend", "1");
    let mut app = Running::spawn(command.arg("await"));
    // It says so after a while.
    assert!(app.read_line().contains("pause"));
    let profile = Record::new().for_cpu_time(app.id(), 0.6);
    assert!(!profile.stderr.contains("warning"));
    assert!(profile.count(|stack| stack.has("Work.ForLeft")) > 50);
}

#[test]
fn suspension_names_all_of_the_shortest_programs_that_a_shell_starts() {
    let sdk = Sdk::newest();
    let app = sdk.command(&build(sdk.runtime()));
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"for i in 1 2 3 4 5 6; do "$@"; done"#, "sh"]);
    shell
        .arg(app.get_program())
        .args(app.get_args())
        .args(["burn 20", "exit 0"]);
    shell.envs(
        app.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let profile = launch(&["--suspend"], &shell);
    assert!(profile.status.success() && !profile.stderr.contains("warning"));
    assert!(profile.count(|stack| stack.has("Work.Burn")) > 5);
}

/// A runtime that is told of a port waits for it, long after awaitscope has gone.
#[test]
fn only_suspension_puts_a_port_in_the_environment() {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"test -z "$DOTNET_DiagnosticPorts""#]);
    assert_eq!(launch(&[], &shell).status.code(), Some(0));
    assert_eq!(launch(&["--suspend"], &shell).status.code(), Some(1));
}

#[test]
fn descendants_that_outlive_a_suspending_recording_are_listed() {
    let temporary = tempfile::tempdir().unwrap();
    // It ends when the test's folder goes, and then the doorman does.
    let script = r#"while test -d "$TMPDIR"; do sleep 0.1; done 2>&- & echo "heir $!" >&2"#;
    let record = Record::new().args(["--suspend", "--", "sh", "-c", script]);
    let recorder = record.start_with(|agent| _ = agent.env("TMPDIR", temporary.path()));
    let said = recorder.finish().stderr;
    let heir = said.lines().find_map(|line| line.strip_prefix("heir "));
    let note = said
        .lines()
        .find(|line| line.contains("until these have ended"));
    assert!(note.unwrap().split(' ').any(|word| Some(word) == heir));
}
