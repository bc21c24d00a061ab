//! Diagnostics sockets that lie, stall or flood cost little, and the other targets nothing.

use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::Running;
use awaitscope_tests::{
    Daemon, DaemonSetup, MemoryCap, Record, Stack, Target, agent, cpu_time, eventually,
    wait_for_cpu_time,
};

use crate::mock::{Lie, Mock};
use crate::{assert_routed, capped, start_with};

const SPAWNED: [&str; 2] = ["scenes::tasks::ancestor", "scenes::tasks::in_grandchild"];

/// With what is said of each by the end of a recording.
const LIES: [(Lie, &str); 16] = [
    (Lie::NeverAccepts, "socket was silent"),
    (Lie::FullBacklog, "socket was silent"),
    (Lie::AnotherListens, "another process listens"),
    (Lie::Silent, "socket was silent"),
    (Lie::HangsUp, "closed its diagnostics socket"),
    (Lie::Garbage, "a reply of another protocol"),
    (Lie::HugeString, "cut short"),
    (Lie::DripsReply, "socket was silent"),
    (Lie::KnowsNoCommand, "too old"),
    (Lie::GarbageStream, "damaged"),
    (Lie::HugeBlock, "damaged"),
    (Lie::DripsStream, "last events in time"),
    (Lie::Noise, "last events in time"),
    (Lie::HugeBodies, "last events in time"),
    (Lie::CrowdedPage, "last events in time"),
    (Lie::FalseCode, "gets no async callers"),
];

struct Honest {
    dotnet: Running,
    native: Target,
}

impl Honest {
    fn start() -> Self {
        Self {
            dotnet: start_with(&["await"], |_| {}),
            native: Target::scene(&["generations"]),
        }
    }

    fn flags(&self, mocks: &[Mock]) -> Vec<String> {
        let pids = mocks
            .iter()
            .map(Mock::id)
            .chain([self.dotnet.id(), self.native.id()]);
        pids.map(|pid| format!("--pid={pid}")).collect()
    }

    /// The daemon goes on naming and joining the samples of both.
    fn assert_profiled_by(&self, daemon: &Daemon) {
        // A daemon samples a runtime at once, before it knows that one's heap.
        daemon.wait_for_samples("mode=cpu", &["Routes.Left", "Work.ForLeft"], 10);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let query = format!("mode=cpu&from={now}");
        daemon.wait_for_samples(&query, &["Routes.Left", "Work.ForLeft"], 60);
        daemon.wait_for_samples(&query, &["Routes.Right", "Work.ForRight"], 60);
        daemon.wait_for_samples(&query, &SPAWNED, 20);
        assert_routed(&daemon.stacks(&query), "Routes");
        for crossed in [
            ["Routes.Left", "Work.ForRight"],
            ["Routes.Right", "Work.ForLeft"],
        ] {
            assert_eq!(daemon.count("mode=cpu", &crossed), 0);
        }
    }
}

fn start_liars() -> [Mock; LIES.len()] {
    let mocks = LIES.map(|(lie, _)| Mock::start(lie));
    mocks.iter().for_each(Mock::begin);
    mocks
}

fn is_said(said: &str, mock: &Mock, words: &str) -> bool {
    let names = [
        format!("({})", mock.id()),
        format!("process {} ", mock.id()),
    ];
    (said.lines()).any(|line| line.contains(words) && names.iter().any(|it| line.contains(it)))
}

#[test]
fn a_recording_ends_and_is_right_beside_sockets_that_lie_stall_and_flood() {
    let (honest, mocks) = (Honest::start(), start_liars());
    let record = Record::new().under(capped(256));
    let recorder = record.args(honest.flags(&mocks)).start();
    wait_for_cpu_time(honest.dotnet.id(), 1.0);
    let asked = Instant::now();
    let profile = recorder.interrupt();
    // Twice the longest that it waits.
    assert!(profile.status.success() && asked.elapsed() < Duration::from_secs(30));
    for (mock, (lie, words)) in mocks.iter().zip(LIES) {
        assert!(is_said(&profile.stderr, mock, words), "{lie:?}");
    }
    assert!(
        !profile
            .stderr
            .lines()
            .any(|it| it.starts_with("warning: dotnet"))
    );
    assert_eq!(profile.stat("sessions_failed"), LIES.len() as u64);
    assert_eq!(profile.stat("lost"), 0);
    assert!(profile.stat("events_malformed") > 0);
    assert_routed(&profile.stacks, "Routes");
    let is_right = |it: &Stack| it.has_in_order(&SPAWNED);
    profile
        .score(SPAWNED[1], is_right)
        .assert_good("native", 20);
    assert!(profile.count(|it| it.has("False.MoveNext")) > 0);
}

#[test]
fn a_daemon_spends_little_on_sockets_that_lie_stall_and_flood() {
    let (honest, mocks) = (Honest::start(), start_liars());
    let setup = DaemonSetup::new("frequency = 499\n").under(capped(128));
    let setup = setup.args(honest.flags(&mocks));
    let mut daemon = setup.start();
    daemon.wait_for("more than their share of the time", 1);
    honest.assert_profiled_by(&daemon);
    let (before, began) = (cpu_time(daemon.id()), Instant::now());
    std::thread::sleep(Duration::from_secs(2));
    let share = (cpu_time(daemon.id()) - before).div_duration_f64(began.elapsed());
    println!("{share:.2} of a core");
    // A tenth for each of the three floods.
    assert!(share < 0.6);
    assert!(daemon.stop().success());
}

#[test]
fn events_that_outgrow_their_memory_end_the_sessions_of_that_runtime_alone() {
    use Lie::*;
    let (cap, honest) = (MemoryCap::of(128), Honest::start());
    let lies = [Methods, Modules, Kinds, IlMaps, Threads, Records, Waiters];
    let mocks = lies.map(Mock::start);
    let setup = DaemonSetup::new("frequency = 499\nmode = 'wall'\n").under(cap.words());
    let setup = setup.args(honest.flags(&mocks));
    let mut daemon = setup.start();
    for (lie, mock) in lies.into_iter().zip(mocks) {
        mock.begin();
        let words = match lie {
            // Their tables shed load, so they may run out of time first.
            Records => "its events take more than",
            _ => "that one runtime may have",
        };
        eventually(&format!("the end of {lie:?}"), || {
            assert!(daemon.target(honest.dotnet.id()).is_some());
            is_said(&daemon.said(), &mock, words).then_some(())
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
        println!(
            "{lie:?}: {:?}",
            status.lines().find(|it| it.starts_with("VmHWM"))
        );
        let pid = mock.id();
        drop(mock);
        eventually("its release", || daemon.target(pid).is_none().then_some(()));
    }
    honest.assert_profiled_by(&daemon);
    assert!(daemon.metric("awaitscope_dotnet_sessions_failed_total") >= 6.0);
    assert!(daemon.stop().success() && cap.kills() == 0);
}

#[test]
fn tasks_refuses_a_list_of_code_that_has_no_end() {
    for (lie, words) in [
        (Lie::Noise, "has no end"),
        (Lie::Methods, "that one runtime may have"),
        (Lie::HugeBlock, "damaged"),
    ] {
        let mock = Mock::start(lie);
        mock.begin();
        let mut command = std::process::Command::new("prlimit");
        command.arg("--data=134217728").arg(agent());
        let output = command
            .args(["tasks", "-p", &mock.id().to_string()])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && said.contains(words),
            "{said}"
        );
    }
}
