//! CPUs that go offline, and come back.

use awaitscope_tests::actor::{Stage, Verdict};
use awaitscope_tests::{Record, Recording, cpu_time, eventually};
use rustix::process::Signal;

/// Online again when this is dropped.
struct SecondCpu;

impl SecondCpu {
    fn take() -> Self {
        super::assert_in_guest();
        Self
    }

    fn switch(&self, online: bool) {
        let state = if online { "1" } else { "0" };
        std::fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    }
}

impl Drop for SecondCpu {
    fn drop(&mut self) {
        self.switch(true);
    }
}

/// Waits until `agent` has a timer for this many CPUs.
fn wait_for_timers(agent: u32, count: usize) {
    eventually("the timers", || {
        let links = std::fs::read_dir(format!("/proc/{agent}/fd")).unwrap();
        let files = links.filter_map(|link| link.ok()?.path().read_link().ok());
        let timers = files.filter(|file| file.as_os_str() == "anon_inode:[perf_event]");
        (timers.count() == count).then_some(())
    });
}

#[track_caller]
fn assert_counted(recording: &Recording, least_seconds: f64) {
    assert_eq!(recording.stat("cpus_started"), 1);
    assert!(recording.stat("notice_gaps") >= 1);
    assert!(recording.stats["unsampled_seconds"].as_f64().unwrap() >= least_seconds);
    assert!(recording.stderr.contains("ran unsampled"));
}

#[test]
fn a_cpu_that_is_offline_at_the_start_is_sampled_once_it_is_online() {
    let cpu = SecondCpu::take();
    cpu.switch(false);
    let stage = Stage::default();
    let mut target = stage.start("@actor-red wait cpu 1 load @paint-blue call 500");
    let recorder = Record::new().pid(target.id()).start();
    wait_for_timers(recorder.id(), 1);
    cpu.switch(true);
    wait_for_timers(recorder.id(), 2);
    target.nudge();
    let recording = recorder.finish();
    Verdict::of(&recording).assert_good(0, 100);
    assert_counted(&recording, 0.0);
}

#[test]
fn a_cpu_that_goes_offline_costs_the_agent_no_time_and_is_sampled_again() {
    let cpu = SecondCpu::take();
    let stage = Stage::default();
    let mut target = stage.start("@actor-red wait paint 1000 wait cpu 1 load @paint-blue call 500");
    let recorder = Record::new().args(["-F", "199"]).pid(target.id()).start();
    cpu.switch(false);
    wait_for_timers(recorder.id(), 1);
    let capture = || {
        let times = std::fs::read_to_string(format!("/proc/{}/schedstat", recorder.id())).unwrap();
        std::time::Duration::from_nanos(times.split(' ').next().unwrap().parse().unwrap())
    };
    let before = capture();
    target.nudge();
    target.read_line();
    // One that spun would get as much of the one CPU as the target.
    assert!(capture() - before < cpu_time(target.id()) / 2);
    cpu.switch(true);
    wait_for_timers(recorder.id(), 2);
    target.nudge();
    let recording = recorder.finish();
    Verdict::of(&recording).assert_good(50, 25);
    assert_counted(&recording, 0.0);
}

#[test]
fn what_a_cpu_did_before_the_agent_saw_it_come_back_is_counted_and_read_anew() {
    let cpu = SecondCpu::take();
    let stage = Stage::default();
    let unseen = "cpu 1 unload load @paint-blue call 300";
    let line = format!("@actor-red load @paint-red wait call 100 wait {unseen} wait call 500");
    let mut target = stage.start(&line);
    let recorder = Record::new().pid(target.id()).start();
    target.nudge();
    target.read_line();
    recorder.wait_until_idle();
    recorder.signal(Signal::STOP);
    cpu.switch(false);
    cpu.switch(true);
    target.nudge();
    target.read_line();
    recorder.signal(Signal::CONT);
    recorder.wait_until_idle();
    target.nudge();
    let recording = recorder.finish();
    Verdict::of(&recording).assert_good(20, 200);
    assert_counted(&recording, 0.3);
}
