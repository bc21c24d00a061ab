//! Containers, and all that can happen to a process, its threads and its libraries.

mod containers;
mod ids;
mod libraries;
mod threads;

use awaitscope_tests::actor::{Stage, Verdict, assert_sides, leases};
use awaitscope_tests::{Record, Recorder, Recording, Target, child_of, eventually};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// An agent that may not open `/proc/PID/map_files`.
fn unprivileged() -> Record {
    let documented = "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search,+dac_override";
    Record::new().under(["setpriv", "--inh-caps=-all", documented])
}

/// Attaches to actors that wait, and lets them go on.
fn attach(record: Record, targets: &mut [Target]) -> Recorder {
    let record = (targets.iter()).fold(record, |record, target| record.pid(target.id()));
    let recorder = record.start();
    targets.iter_mut().for_each(Target::nudge);
    recorder
}

/// The same, and records them to their ends.
fn attend(record: Record, targets: &mut [Target]) -> Verdict {
    Verdict::of(&attach(record, targets).finish())
}

/// Attaches to the `threads` scene that `target` runs, and checks one round of it.
fn attend_scene(record: Record, target: &mut Target) -> Recording {
    let recorder = record.start();
    target.nudge();
    target.read_line();
    let recording = recorder.interrupt();
    assert_sides(&recording);
    recording
}

/// Records a command line to its end.
fn perform(stage: &Stage, line: &str) -> Verdict {
    Verdict::of(&Record::new().command(stage.words(line)))
}

/// The process that `generations` of first children lead to from `pid`, once an agent has its ring.
fn wait_for_lease(pid: u32, generations: usize) {
    let pid = (0..generations).fold(pid, |pid, _| child_of(pid));
    eventually("a lease", || (leases(pid) > 0).then_some(()));
}

/// Runs `test` so that all that it starts is in one new PID namespace. The record is of an agent that
/// has the `/proc` of that namespace.
fn in_pid_namespace(stage: &Stage, test: impl FnOnce(Record) + Send) {
    let run = || {
        // SAFETY: it changes no table of descriptors.
        unsafe { unshare_unsafe(UnshareFlags::NEWPID) }.unwrap();
        let _init = stage.start("@actor-red wait");
        test(Record::new().under(["unshare", "--mount-proc"]));
    };
    // Such a thread can make no other.
    std::thread::scope(|scope| drop(scope.spawn(run)));
}

/// The id that `pid` has in the PID namespace below ours.
fn id_one_level_down(pid: u32) -> u32 {
    let ids = |process: &str| -> Vec<u32> {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let line = status.lines().find_map(|it| it.strip_prefix("NSpid:"));
        let ids = line.unwrap().split_whitespace();
        ids.map(|id| id.parse().unwrap()).collect()
    };
    ids(&pid.to_string())[ids("self").len()]
}
