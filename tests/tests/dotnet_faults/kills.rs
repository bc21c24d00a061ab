//! The agent is killed or stopped at any point, and the app goes on as if it had never come.
//!
//! `AWAITSCOPE_TEST_SEED` chooses other points, and `AWAITSCOPE_ROUNDS` multiplies their number.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use awaitscope_tests::{
    DaemonSetup, Record, Recorder, Target, agent, eventually, wait_for_cpu_time, watchdog_of,
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Dice, ask, assert_routed, build};

/// Twice the promise, for a machine that these tests keep busy.
const LONGEST_RECOVERY: Duration = Duration::from_secs(10);

/// The stand-in, serving requests whose answers it checks.
struct Service {
    app: Running,
    temporary: TempDir,
    at_rest: Traces,
}

/// What an agent can leave in an app, but for files.
#[derive(Debug, Default, PartialEq, Eq)]
struct Traces {
    connections: usize,
    /// The runtime has one for its socket, and one for each session.
    threads: usize,
    sends_events: bool,
}

impl Service {
    fn start(runtime: &Runtime) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = runtime.command(&build(runtime));
        // Nothing is compiled from then on, so a session about code is silent.
        command.args(["serve", "source", "probe", "answers", "traced"]);
        let mut app = Running::spawn(command.env("TMPDIR", temporary.path()));
        assert_eq!(app.read_line(), "ready");
        let mut service = Self {
            app,
            temporary,
            at_rest: Traces::default(),
        };
        service.assert_serves();
        service.at_rest = service.traces();
        assert!(service.at_rest.connections == 0 && !service.at_rest.sends_events);
        service
    }

    fn connections(&self) -> usize {
        let sockets = fs::read(format!("/proc/{}/net/unix", self.app.id())).unwrap();
        let name = self.temporary.path().join("dotnet-diagnostic-");
        let sockets = String::from_utf8_lossy(&sockets);
        let own = sockets
            .lines()
            .filter(|it| it.contains(name.to_str().unwrap()));
        // The listener's flags.
        own.filter(|it| !it.contains(" 00010000 ")).count()
    }

    fn traces(&mut self) -> Traces {
        let threads = fs::read_dir(format!("/proc/{}/task", self.app.id())).unwrap();
        let names = threads.filter_map(|it| fs::read(it.ok()?.path().join("comm")).ok());
        Traces {
            threads: names.filter(|it| it.starts_with(b".NET EventPipe")).count(),
            connections: self.connections(),
            sends_events: ask(&mut self.app, "traced") == "yes",
        }
    }

    fn has_foreign_files(&self) -> bool {
        let is_own = |name: &str| name.starts_with("dotnet-diag") || name.starts_with("clr-debug");
        (names_in(self.temporary.path()).iter()).any(|it| !is_own(&it.to_string_lossy()))
    }

    /// It gives more answers, and none has ever been wrong.
    fn assert_serves(&mut self) {
        let mut right = || {
            let counts = ask(&mut self.app, "answers");
            let (right, wrong) = counts.split_once(' ').unwrap();
            assert_eq!(wrong, "0");
            right.parse::<u64>().unwrap()
        };
        let before = right();
        eventually("an answer", || (right() > before).then_some(()));
    }

    /// Returns how long after `since` it was at rest.
    fn assert_recovers(&mut self, since: Instant, what: &str) -> Duration {
        loop {
            let (traces, time) = (self.traces(), since.elapsed());
            if traces == self.at_rest {
                return time;
            }
            assert!(time < LONGEST_RECOVERY, "{what} has left {traces:?}");
            sleep(Duration::from_millis(50));
        }
    }

    fn assert_can_be_recorded(&mut self, flags: &[&str]) {
        ask(&mut self.app, "hurry");
        let record = Record::new().args(flags).quiet();
        let profile = record.for_cpu_time(self.app.id(), 0.4);
        assert_eq!(profile.stat("sessions_failed"), 0, "{}", profile.stderr);
        assert_routed(&profile.stacks, "Service");
    }
}

fn names_in(folder: &Path) -> BTreeSet<OsString> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|it| it.unwrap().file_name()).collect()
}

fn state_of(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// An agent that need not have got anywhere yet. It is killed if this is dropped.
struct Agent {
    child: Child,
    /// Its outputs and messages.
    setup: DaemonSetup,
    temporary: TempDir,
}

impl Agent {
    fn start(words: &str, pid: u32) -> Self {
        let words = Vec::from_iter(words.split(' '));
        let setup = DaemonSetup::of(pid).args(&words[1..]);
        let mut command = Command::new(agent());
        command.args(&words).args(["-p", &pid.to_string()]);
        match words[0] {
            "daemon" => command = setup.command(),
            "record" => _ = command.arg("-o").arg(setup.path("profile.folded")),
            _ => {}
        }
        let temporary = tempfile::tempdir().unwrap();
        command
            .env("TMPDIR", temporary.path())
            .stdout(Stdio::null());
        command.stderr(File::create(setup.path("said")).unwrap());
        Self {
            child: command.spawn().unwrap(),
            setup,
            temporary,
        }
    }

    fn said(&self) -> String {
        fs::read_to_string(self.setup.path("said")).unwrap()
    }

    fn is_under_way(&self) -> bool {
        let said = self.said();
        said.contains("Recording ") || said.contains("Profiling ")
    }

    /// Looks often, since what it waits for can be over in a millisecond.
    fn run_until(&self, mut has_come: impl FnMut() -> bool) {
        while state_of(self.child.id()) != Some('Z') && !has_come() {
            sleep(Duration::from_micros(700));
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once it runs no more.
    fn halt(&self, signal: Signal) {
        self.signal(signal);
        self.run_until(|| state_of(self.child.id()) == Some('T'));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Copy, Debug)]
enum Point {
    Start,
    /// From its first connection on.
    Opening,
    /// A second connection opens or stops a session.
    Rundown,
    /// The bridge's file is in the app's folder.
    Injection,
    Steady,
    Ending,
}

/// Returns how long the app took to be rid of the agent, and to make an event source.
fn play_round(service: &mut Service, words: &str, point: Point, dice: &mut Dice) -> [Duration; 2] {
    let signal = dice.pick(&[Signal::KILL, Signal::STOP]);
    let mut agent = Agent::start(words, service.app.id());
    let most_microseconds = match point {
        Point::Start => 300_000,
        Point::Opening => {
            agent.run_until(|| service.connections() > 0);
            5_000
        }
        Point::Rundown => {
            agent.run_until(|| service.connections() > 1 || agent.is_under_way());
            60_000
        }
        Point::Injection => {
            agent.run_until(|| service.has_foreign_files() || agent.is_under_way());
            5_000
        }
        Point::Steady => {
            agent.run_until(|| agent.is_under_way());
            500_000
        }
        Point::Ending => {
            agent.run_until(|| agent.is_under_way());
            agent.signal(Signal::INT);
            150_000
        }
    };
    let delay = Duration::from_micros(dice.below(most_microseconds));
    sleep(delay);
    let watchdog = watchdog_of(agent.child.id());
    agent.halt(signal);
    let (halted, what) = (
        Instant::now(),
        format!("{signal:?} to {words} at {point:?} + {delay:?}"),
    );
    let held_up = Duration::from_millis(ask(&mut service.app, "probe").parse().unwrap());
    service.assert_serves();
    let recovery = service.assert_recovers(halted, &what);

    if signal == Signal::STOP && agent.is_under_way() && dice.pick(&[true, false]) {
        agent.signal(Signal::CONT);
        agent.signal(Signal::INT);
        let status = agent.child.wait().unwrap();
        assert!(status.success(), "{what}: {}", agent.said());
    } else {
        agent.halt(Signal::KILL);
    }
    service.assert_recovers(Instant::now(), &what);
    eventually(&format!("no file and no watchdog after {what}"), || {
        let is_gone = watchdog.and_then(state_of).is_none_or(|it| it == 'Z');
        (is_gone && !service.has_foreign_files()).then_some(())
    });
    assert_eq!(names_in(agent.temporary.path()), [].into(), "{what}");
    [recovery, held_up]
}

fn number_from(variable: &str) -> u64 {
    std::env::var(variable).map_or(1, |it| it.parse().unwrap())
}

fn play_without_bridge(runtime: &Runtime, mut dice: Dice) -> Vec<[Duration; 2]> {
    use Point::*;
    let agents = [
        "record",
        "record --mode wall",
        "daemon",
        "daemon --mode wall",
        "tasks",
    ];
    let mut service = Service::start(runtime);
    let rounds = (0..19 * number_from("AWAITSCOPE_ROUNDS")).map(|_| {
        let point = dice.pick(&[Start, Opening, Opening, Rundown, Rundown, Steady, Ending]);
        play_round(&mut service, dice.pick(&agents), point, &mut dice)
    });
    let times = rounds.collect();
    service.assert_can_be_recorded(&[]);
    times
}

/// Only an app's first agent injects the bridge.
fn play_with_bridge(runtime: &Runtime, mut dice: Dice) -> Vec<[Duration; 2]> {
    let mut times = Vec::new();
    for _ in 0..number_from("AWAITSCOPE_ROUNDS") {
        for points in [
            &[Point::Injection][..],
            &[Point::Injection, Point::Steady, Point::Ending],
        ] {
            let mut service = Service::start(runtime);
            for &point in points {
                times.push(play_round(
                    &mut service,
                    "record --bridge",
                    point,
                    &mut dice,
                ));
            }
            service.assert_can_be_recorded(&["--bridge"]);
        }
    }
    times
}

#[test]
fn an_app_is_soon_rid_of_an_agent_that_is_killed_or_stopped_at_any_point() {
    let seed = number_from("AWAITSCOPE_TEST_SEED");
    let times = std::thread::scope(|scope| {
        let lanes = [8, 9, 10, 8, 10, 8, 10]
            .into_iter()
            .zip(0..)
            .map(|(major, lane)| {
                let play = if lane < 5 {
                    play_without_bridge
                } else {
                    play_with_bridge
                };
                scope.spawn(move || play(Sdk::version(major).runtime(), Dice(seed << 8 | lane)))
            });
        Vec::from_iter(
            Vec::from_iter(lanes)
                .into_iter()
                .map(|it| it.join().unwrap()),
        )
    });
    for (name, lanes) in [("without", &times[..5]), ("with", &times[5..])] {
        let [rest, source] = [0, 1].map(|it| lanes.concat().iter().map(|times| times[it]).max());
        let count = lanes.concat().len();
        println!(
            "{count} rounds {name} the bridge: at rest within {rest:?}, a source within {source:?}"
        );
    }
}

/// The runtime flushes each session as it exits, with no limit on the time.
#[test]
fn an_app_can_exit_while_a_stopped_agent_reads_nothing() {
    let mut service = Service::start(Sdk::newest().runtime());
    let recorder = Record::new()
        .args(["--mode", "wall"])
        .pid(service.app.id())
        .start();
    ask(&mut service.app, "hurry");
    // Until the socket is full.
    let watchdog = Pid::from_raw(watchdog_of(recorder.id()).unwrap() as i32).unwrap();
    kill_process(watchdog, Signal::STOP).unwrap();
    recorder.signal(Signal::STOP);
    wait_for_cpu_time(service.app.id(), 1.0);
    service.assert_serves();
    service.app.write_line("exit 3");
    sleep(Duration::from_millis(500));
    let was_held = state_of(service.app.id()) != Some('Z');
    kill_process(watchdog, Signal::CONT).unwrap();
    assert!(was_held, "the test has not filled the socket");
    eventually("the exit", || {
        state_of(service.app.id()).filter(|&it| it == 'Z')
    });
    assert_eq!(service.app.wait().code(), Some(3));
    recorder.signal(Signal::CONT);
    assert!(recorder.finish().status.success());
}

#[test]
fn a_recording_goes_on_with_new_sessions_after_it_was_stopped() {
    let mut service = Service::start(Sdk::newest().runtime());
    let mut recorder = Record::new()
        .args(["--mode", "wall"])
        .pid(service.app.id())
        .start();
    recorder.signal(Signal::STOP);
    service.assert_recovers(Instant::now(), "a stop");
    recorder.signal(Signal::CONT);
    recorder.wait_for("awaitscope was stopped");
    eventually("new sessions", || {
        service.traces().sends_events.then_some(())
    });
    // Its code is compiled only now.
    ask(&mut service.app, "await");
    wait_for_cpu_time(service.app.id(), 1.0);
    let profile = recorder.interrupt();
    assert_eq!(profile.stderr.matches("warning").count(), 1);
    assert_eq!(profile.stat("sessions_failed"), 1);
    assert!(profile.count(|it| it.has_in_order(&["Routes.Left", "Work.ForLeft"])) > 0);
    assert!(profile.count(|it| it.has_in_order(&["Routes.Left", "[delay]"])) > 0);
    assert_eq!(
        profile.count(|it| it.has("Routes.Right") && it.has("Work.ForLeft")),
        0
    );
}

#[test]
fn a_command_and_its_later_children_start_though_their_agent_is_killed_or_stopped() {
    let sdk = Sdk::newest();
    let app = sdk.command(&build(sdk.runtime()));
    let play = |round: u64| {
        let (temporary, outputs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut command = Command::new(agent());
        command
            .args(["record", "-o"])
            .arg(outputs.path().join("profile.folded"));
        command.args((round < 8).then_some("--suspend"));
        let script = r#"echo begun; "$@" && read -r _ && "$@"; echo "ended with $?""#;
        command
            .args(["--", "sh", "-c", script, "sh"])
            .arg(app.get_program());
        command.args(app.get_args()).arg("exit 0");
        command.envs(
            app.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        let mut agent = Target::start(
            command
                .env("TMPDIR", temporary.path())
                .stderr(Stdio::null()),
        );
        assert_eq!(agent.read_line(), "begun");
        // It waits at the port from just after it has made its socket.
        let has_socket = |it: &OsString| it.to_string_lossy().starts_with("dotnet-diag");
        let began = Instant::now();
        while !names_in(temporary.path()).iter().any(has_socket)
            && began.elapsed() < LONGEST_RECOVERY
        {
            sleep(Duration::from_micros(700));
        }
        let mut dice = Dice(number_from("AWAITSCOPE_TEST_SEED") << 8 | round);
        sleep(Duration::from_micros(dice.below(10_000)));
        let signal = [Signal::KILL, Signal::STOP][round as usize % 2];
        kill_process(Pid::from_raw(agent.id() as i32).unwrap(), signal).unwrap();
        // Longer than the doorman takes to see that nobody needs it.
        sleep(Duration::from_secs(1));
        agent.nudge();
        assert_eq!(agent.read_line(), "ended with 0", "round {round}");
        drop(agent);
        eventually("an empty folder", || {
            names_in(temporary.path()).is_empty().then_some(())
        });
    };
    std::thread::scope(|scope| (0..10).for_each(|round| _ = scope.spawn(move || play(round))));
}

#[test]
fn two_agents_at_once_both_get_right_stacks() {
    let app = crate::start_with(&["await"], |_| {});
    let record = |mode| Record::new().args(["--mode", mode]).pid(app.id()).start();
    let recorders = ["cpu", "wall"].map(record);
    wait_for_cpu_time(app.id(), 1.0);
    for profile in recorders.map(Recorder::interrupt) {
        assert_routed(&profile.stacks, "Routes");
        assert!(!profile.stderr.contains("warning"));
    }
}

#[test]
fn a_second_agent_leaves_the_bridge_to_the_first_and_uses_the_socket() {
    let app = crate::start_with(&["mimic"], |_| {});
    let recorders = [(); 2].map(|()| Record::new().args(["--bridge"]).pid(app.id()).start());
    wait_for_cpu_time(app.id(), 1.5);
    let [first, second] = recorders.map(Recorder::interrupt);
    assert!(!first.stderr.contains("warning"));
    assert!(second.stderr.contains("another awaitscope reads it"));
    assert_routed(&first.stacks, "Mimic");
    assert_routed(&second.stacks, "Mimic");
}
