//! Records with the real perf beside `record --events-only`, and reads the two files in each way.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_tests::{Recording, Stack, Target, agent, wait_for_cpu_time};
use inferno::collapse::Collapse;
use inferno::collapse::perf::Folder;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const EVENTS: &str = "events.awaitscope";
/// In nanoseconds.
pub const PERIOD: u64 = 1_000_000;
pub const FRAME_POINTERS: &str = "-k mono -g";
pub const DWARF: &str = "-k mono --call-graph dwarf,16384 -m 16M";

/// A recorder that is starved lets lanes fill.
pub fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn plugin() -> PathBuf {
    agent().with_file_name("libawaitscope_perf.so")
}

/// A run of `record --events-only`. It is killed if this is dropped.
pub struct Saver {
    child: Child,
    messages: BufReader<ChildStderr>,
    said: String,
}

impl Saver {
    /// Returns once `command` records.
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap();
        let mut saver = Self {
            messages: BufReader::new(child.stderr.take().unwrap()),
            said: String::new(),
            child,
        };
        while !saver.said.contains("Recording ") {
            let read = saver.messages.read_line(&mut saver.said).unwrap();
            assert!(read > 0, "{}", saver.said);
        }
        saver
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends it as Ctrl-C does. Returns what it has said.
    pub fn interrupt(self) -> String {
        self.signal(Signal::INT);
        self.finish()
    }

    /// Waits for its end.
    pub fn finish(mut self) -> String {
        self.messages.read_to_string(&mut self.said).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.said);
        println!("{}", self.said);
        self.said.clone()
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A folder for `perf.data` and the events.
pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Records `pid` with both, until it has used `seconds` of CPU time.
    pub fn record(pid: u32, options: &str, seconds: f64) -> Self {
        let files = Self::new();
        let saver = files.save_events(pid);
        files.sample(pid, options, || wait_for_cpu_time(pid, seconds));
        saver.interrupt();
        files
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// perf keeps copies of binaries in its home.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env("HOME", self.0.path());
        command.env("DEBUGINFOD_URLS", "");
        command
    }

    pub fn save_events(&self, pid: u32) -> Saver {
        let words = format!("record --events-only --stats saved.json -o {EVENTS} -p {pid}");
        Saver::start(self.command(agent()).args(words.split(' ')))
    }

    /// Has perf sample `pid` while `meanwhile` runs.
    pub fn sample(&self, pid: u32, options: &str, meanwhile: impl FnOnce()) {
        let words = format!(
            "record -q -o perf.data -N --no-bpf-event -e cpu-clock -c {PERIOD} -p {pid} {options}"
        );
        let mut perf = self.command("perf");
        perf.args(words.split_whitespace());
        let mut perf = Target::start(perf.args(["--", "sh", "-c", "echo ready; read -r line"]));
        assert_eq!(perf.read_line(), "ready");
        meanwhile();
        perf.nudge();
        awaitscope_tests::eventually("the end of perf", || (!perf.is_running()).then_some(()));
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// `perf script` with the plugin and `options`.
    pub fn script(&self, options: &str) -> Output {
        let mut perf = self.command("perf");
        perf.args(["script", "--dlfilter"]).arg(plugin());
        perf.args(options.split_whitespace()).output().unwrap()
    }

    pub fn through_plugin(&self) -> Recording {
        self.collapsed(self.script(&format!("--dlarg {EVENTS} --dlarg --stats=stats.json")))
    }

    /// `awaitscope report` with `arguments`.
    pub fn report(&self, arguments: &str) -> Output {
        let mut report = self.command(agent());
        report.arg("report").args(arguments.split_whitespace());
        report.output().unwrap()
    }

    pub fn through_report(&self) -> Recording {
        let output = self.report(&format!(
            "perf.data {EVENTS} --stats stats.json -o p.folded"
        ));
        let said = said(&output);
        assert!(output.status.success(), "{said}");
        let (folded, stats) = (self.path("p.folded"), self.path("stats.json"));
        let recording = Recording::read(&folded, &stats, output.status, said);
        println!("{}{}", recording.stderr, recording.stats);
        recording
    }

    /// What inferno makes of the text in `output`, without the threads' names.
    pub fn collapsed(&self, output: Output) -> Recording {
        let stderr = said(&output);
        assert!(output.status.success(), "{stderr}");
        let mut folded = Vec::new();
        (Folder::default().collapse(&output.stdout[..], &mut folded)).unwrap();
        let mut stacks = Stack::parse_all(str::from_utf8(&folded).unwrap());
        for stack in &mut stacks {
            stack.frames.remove(0);
            assert_eq!(stack.count % PERIOD, 0);
            stack.count /= PERIOD;
        }
        let (stats, status) = (self.json("stats.json"), output.status);
        println!("{stderr}{stats}");
        let recording = Recording {
            stacks,
            stats,
            status,
            stderr,
        };
        assert_eq!(recording.count(|_| true), recording.stat("samples"));
        recording
    }
}

pub fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[track_caller]
pub fn assert_refused(output: &Output, remedy: &str) {
    let said = said(output);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{said}");
    let error = said.lines().find(|line| line.starts_with("error: "));
    assert!(error.is_some_and(|line| line.contains(remedy)), "{said}");
    assert_eq!(output.stdout, b"");
}
