//! Which processes are profiled. The daemon sees a PID namespace of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

use awaitscope_tests::child_of;

use super::*;

const POD: &str = "0f9c1b2a-1111-2222-3333-444455556666";

/// A shell that is the first process of new PID, mount and cgroup namespaces. `/mnt` is its own.
struct Machine {
    unshare: Child,
    lines: BufReader<ChildStdout>,
}

impl Machine {
    fn start() -> Self {
        Self::after("true")
    }

    /// `first` runs before the namespaces are made.
    fn after(first: &str) -> Self {
        let line =
            format!("{first} && exec unshare --pid --mount-proc --cgroup --kill-child sh -e");
        let mut unshare = Command::new("sh");
        unshare.args(["-c", &line]);
        let mut unshare = (unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        let lines = BufReader::new(unshare.stdout.take().unwrap());
        let mut machine = Self { unshare, lines };
        machine.run("mount -t tmpfs none /mnt; mkfifo /mnt/open; exec 3<>/mnt/open");
        machine
    }

    /// Returns the last job's PID.
    fn run(&mut self, line: &str) -> u32 {
        writeln!(
            self.unshare.stdin.as_ref().unwrap(),
            "{line}\necho ${{!:-0}}"
        )
        .unwrap();
        let mut pid = String::new();
        self.lines.read_line(&mut pid).unwrap();
        pid.trim().parse().expect(line)
    }

    /// Plays a scene as the program `name`.
    fn play(&mut self, name: &str, scene: &str) -> u32 {
        let scenes = program("scenes");
        self.run(&format!(
            "[ -e /mnt/{name} ] || cp {} /mnt/{name}; /mnt/{name} {scene} <&3 >/dev/null &",
            scenes.display()
        ))
    }

    /// nsenter stays as the daemon's parent. The daemon ends with the machine.
    fn daemon(&self, settings: &str) -> DaemonSetup {
        let setup = DaemonSetup::new(&format!("frequency = 499\n{settings}"));
        let (shell, folder) = (child_of(self.unshare.id()).to_string(), setup.path(""));
        let folder = format!("--wd={}", folder.display());
        setup.under([
            "nsenter", "--target", &shell, "--pid", "--mount", "--cgroup", &folder,
        ])
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.unshare.kill();
        let _ = self.unshare.wait();
    }
}

/// A cgroup below the test's own, which has no controllers and so limits nothing.
struct Cgroups(PathBuf);

impl Cgroups {
    fn new() -> Self {
        let mounts = output(Command::new("findmnt").args(["-n", "-t", "cgroup2", "-o", "TARGET"]));
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|it| it.strip_prefix("0::")).unwrap();
        let mount = mounts.lines().next().expect("cgroup2 is mounted");
        Self(format!("{mount}{own}/awaitscope-test-{}", std::process::id()).into())
    }

    /// The command that moves a process to `path` below it.
    fn moving(&self, pid: &str, path: &str) -> String {
        let folder = self.0.join(path);
        std::fs::create_dir_all(&folder).unwrap();
        format!("echo {pid} > {}/cgroup.procs", folder.display())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        let mut find = Command::new("find");
        find.arg(&self.0)
            .args(["-depth", "-type", "d", "-delete"])
            .stderr(Stdio::null());
        eventually("empty cgroups", || {
            find.status().unwrap().success().then_some(())
        });
    }
}

fn listed(daemon: &Daemon, pid: u32) -> Value {
    eventually("a target", || daemon.target(pid))
}

#[test]
fn without_a_choice_all_processes_are_profiled_as_they_come_and_go() {
    let _turn = turn();
    let mut machine = Machine::start();
    let early = machine.play("early", "waits-parked");
    let setup = machine.daemon("");
    let daemon = setup.start();
    assert!(daemon.said().contains("Profiling all processes"));
    assert_eq!(daemon.target(1).unwrap()["name"], "sh");
    // It uses no CPU time, so no sample leads to its ring.
    eventually("a ring", || {
        (listed(&daemon, early)["runtime"] == "sdk").then_some(())
    });

    let late = machine.play("late", "generations");
    daemon.wait_for_samples(&format!("pid={late}"), &FAMILY, 5);
    assert_eq!(listed(&daemon, late)["executable"], "/mnt/late");
    machine.run(&format!("kill {late}; wait {late} || true"));
    eventually("its end", || daemon.target(late).is_none().then_some(()));
    assert!(daemon.count("process=late", &FAMILY) >= 5);

    machine.run("for i in 1 2 3 4 5 6 7 8 9; do /bin/true; done");
    eventually("missed processes", || {
        (daemon.metric("awaitscope_processes_missed_total") >= 5.0).then_some(())
    });
}

#[test]
fn a_program_is_chosen_by_its_name_until_it_runs_another() {
    let _turn = turn();
    let mut machine = Machine::start();
    let setup =
        machine.daemon("[targets]\nexecutables = ['a-name-that-linux-cuts-short', '/mnt/shell']");
    let daemon = setup.start();
    let other = machine.play("other", "generations");
    let chosen = machine.play("a-name-that-linux-cuts-short", "generations");
    daemon.wait_for_samples("process=a-name-that-linux-cuts-short", &FAMILY, 5);
    assert!(daemon.target(chosen).is_some() && daemon.target(other).is_none());
    assert_eq!(daemon.count(&format!("pid={other}"), &[]), 0);

    let shell = machine.run("cp /bin/sh /mnt/shell; mkfifo /mnt/cue; /mnt/shell -c 'read _ </mnt/cue; exec sleep 600' &");
    listed(&daemon, shell);
    machine.run("echo >/mnt/cue");
    eventually("its release", || {
        daemon.target(shell).is_none().then_some(())
    });
}

#[test]
fn cgroups_units_and_containers_choose_and_label() {
    let _turn = turn();
    let (cgroups, id) = (Cgroups::new(), "c0ffee12".repeat(8));
    // The paths that the daemon reads start at the test's cgroup.
    let mut machine = Machine::after(&cgroups.moving("$$", ""));
    machine.run(&format!(
        "mount -t tmpfs none /var/log; mkdir /var/log/containers; touch /var/log/containers/shop-7d4b_retail_web-{id}.log"
    ));
    let setup = machine.daemon("[labels]\nregion = 'north'\n[targets]\nunits = ['shop']\ncontainers = ['web']\ncgroups = ['/batch']");
    let daemon = setup.start();

    let pod = format!("kubepods/burstable/pod{POD}/{id}");
    let places = [
        "system.slice/shop.service",
        &pod,
        "batch/night",
        "batch-not",
        "system.slice/other.service",
    ];
    let pids = places.map(|place| {
        let pid = machine.play(
            "app",
            if place == pod {
                "generations"
            } else {
                "waits-parked"
            },
        );
        machine.run(&cgroups.moving(&pid.to_string(), place));
        pid
    });
    let labels = [0, 1, 2].map(|it| listed(&daemon, pids[it])["labels"].clone());
    let of_pod = serde_json::json!({
        "region": "north", "container": id, "container_name": "web", "pod": "shop-7d4b", "namespace": "retail", "pod_uid": POD,
    });
    assert_eq!(
        labels[0],
        serde_json::json!({ "region": "north", "unit": "shop.service" })
    );
    assert_eq!(labels[1], of_pod);
    assert_eq!(labels[2], serde_json::json!({ "region": "north" }));
    assert_eq!(
        daemon.api("targets")["targets"].as_array().unwrap().len(),
        3
    );

    daemon.wait_for_samples("label=pod=shop-7d4b&label=region=north", &FAMILY, 5);
    assert_eq!(
        daemon.count("label=pod=shop-7d4b&label=region=south", &[]),
        0
    );
    assert_eq!(
        daemon.api("profile?label=namespace=retail")["processes"][0]["labels"],
        of_pod
    );
    setup.write(
        "profile.pb.gz",
        daemon.bytes("/api/v1/profile?format=pprof"),
    );
    let tags = output(
        Command::new("go")
            .args(["tool", "pprof", "-tags"])
            .arg(setup.path("profile.pb.gz")),
    );
    assert!(
        tags.contains("shop-7d4b") && tags.contains("north"),
        "{tags}"
    );

    machine.run(&cgroups.moving(&pids[2].to_string(), "batch-not"));
    eventually("its release", || {
        daemon.target(pids[2]).is_none().then_some(())
    });
}
