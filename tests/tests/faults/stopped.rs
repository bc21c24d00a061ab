//! Targets that a signal has stopped, as a debugger or a paused container does. These tests mostly wait,
//! so they take no turn.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

fn is_stopped(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.contains("State:\tT")
}

fn set_stopped(pids: [u32; 2], stop: bool) {
    for pid in pids {
        let signal = if stop { Signal::STOP } else { Signal::CONT };
        kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
        eventually("the signal", || (is_stopped(pid) == stop).then_some(()));
    }
}

#[test]
fn each_command_ends_and_leaves_them_stopped() {
    let (tokio, dotnet) = (Target::scene(&["waits-parked"]), dotnet_app());
    let (running, stopped) = (Target::scene(&["generations"]), [tokio.id(), dotnet.id()]);
    set_stopped(stopped, true);
    let start = |command, pid: u32| {
        let mut run = Command::new(agent());
        run.args([command, "-p", &pid.to_string()]);
        std::thread::spawn(move || {
            let run = run.output().unwrap();
            (
                run.status.code(),
                String::from_utf8([run.stdout, run.stderr].concat()).unwrap(),
            )
        })
    };
    let others = ["tasks", "doctor"].map(|command| stopped.map(|pid| start(command, pid)));
    let record = Record::new()
        .args(["--mode", "wall"])
        .pid(stopped[0])
        .pid(stopped[1]);
    let recording = record.for_cpu_time(running.id(), 0.3);
    assert!(recording.status.success());
    assert_has_callers(&recording, &FAMILY);
    let [tasks, doctor] = others.map(|runs| runs.map(|it| it.join().unwrap()));
    let remedy = "continue it if it is stopped or frozen";
    assert!(recording.stderr.contains(remedy));
    assert!(tasks[0].0 == Some(0) && tasks[0].1.contains("scenes::waits::wants_permit"));
    assert!(tasks[1].0 == Some(1) && tasks[1].1.contains(remedy));
    assert!(
        doctor.iter().all(|it| it.0 == Some(0)) && doctor[1].1.contains(remedy),
        "{doctor:?}"
    );
    assert!(stopped.into_iter().all(is_stopped));
}

#[test]
fn their_callers_come_back_when_they_go_on() {
    let (tokio, dotnet) = (Target::scene(&["generations"]), dotnet_app());
    let pids = [tokio.id(), dotnet.id()];
    set_stopped(pids, true);
    let setup = DaemonSetup::new(&format!("frequency = 499\n[targets]\npids = {pids:?}"));
    let mut daemon = setup.start();
    // First from before the attach, then in the middle. Either is longer than a lease.
    for _ in 0..2 {
        set_stopped(pids, true);
        std::thread::sleep(std::time::Duration::from_millis(3500));
        assert_eq!(daemon.bytes("/healthz"), b"ok\n");
        let since = format!(
            "from={}",
            std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
        );
        set_stopped(pids, false);
        daemon.wait_for_samples(&since, &FAMILY, 20);
        daemon.wait_for_samples(&since, &CHAIN, 20);
    }
    for stack in daemon
        .stacks("from=-1h")
        .iter()
        .filter(|it| it.has(FAMILY[2]))
    {
        assert!(
            stack.admits_loss() || stack.has_in_order(&FAMILY),
            "{stack:?}"
        );
    }
    stop_and_count(&mut daemon, (tokio, dotnet));
}
