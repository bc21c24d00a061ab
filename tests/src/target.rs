//! A program to be profiled.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// Only a test that has gone wrong waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A running program. It is killed when this is dropped.
pub struct Target {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Target {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output }
    }

    /// Starts one of the scenes, and waits until it runs.
    pub fn scene(arguments: &[&str]) -> Self {
        let mut target = Self::start(Command::new(crate::program("scenes")).args(arguments));
        assert_eq!(target.read_line(), "ready");
        target
    }

    /// Its PID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line that it prints.
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.output.read_line(&mut line).unwrap() > 0,
            "the program has ended"
        );
        line.trim_end().into()
    }

    /// Lets a program that waits for a line go on.
    pub fn nudge(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The CPU time that all threads of `pid` have used.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    assert_ne!(fields[0], "Z", "process {pid} has ended");
    let ticks: u64 = fields[11..13]
        .iter()
        .map(|field| field.parse::<u64>().unwrap())
        .sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// Waits until `pid` has used this much more CPU time, so that a busy machine costs no samples.
pub fn wait_for_cpu_time(pid: u32, seconds: f64) {
    let (goal, start) = (
        cpu_time(pid) + Duration::from_secs_f64(seconds),
        Instant::now(),
    );
    while cpu_time(pid) < goal {
        assert!(start.elapsed() < PATIENCE, "process {pid} uses no CPU time");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Tries `look` until it finds `what`.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The first child of the main thread of `pid`, once it has one.
pub fn child_of(pid: u32) -> u32 {
    eventually("a child", || {
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        children.unwrap().split(' ').next()?.parse().ok()
    })
}

/// The process that ends the .NET sessions of this agent if that is killed or stopped.
pub fn watchdog_of(agent: u32) -> Option<u32> {
    let threads = std::fs::read_dir(format!("/proc/{agent}/task")).ok()?;
    let lists =
        threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("children")).ok());
    let is_it = |pid: &u32| {
        let words = std::fs::read(format!("/proc/{pid}/cmdline"));
        words.is_ok_and(|it| it.starts_with(b"awaitscope-watchdog"))
    };
    let children = String::from_iter(lists);
    children
        .split(' ')
        .filter_map(|it| it.parse().ok())
        .find(is_it)
}

/// What `command` prints. It must succeed.
pub fn output(command: &mut Command) -> String {
    let run = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; run cargo xtask test"));
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
    String::from_utf8(run.stdout).unwrap()
}

/// The words that run a command as a user of no account, with these capabilities (`CAP_BPF`) alone.
pub fn with_capabilities<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let kept = String::from_iter(names.into_iter().map(|it| it.replace("CAP_", ",+")));
    let words = format!(
        "setpriv --reuid=61234 --regid=61234 --clear-groups --no-new-privs \
         --bounding-set=-all{kept} --inh-caps=-all{kept} --ambient-caps=-all{kept}"
    );
    words.to_lowercase().split(' ').map(Into::into).collect()
}
