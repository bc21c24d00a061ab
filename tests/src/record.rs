//! One run of `awaitscope record`.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Recording, agent, eventually, is_guest, wait_for_cpu_time};

/// The arguments of a run. It samples at 997 Hz, into a `.folded` file and stats.
#[derive(Default)]
pub struct Record {
    wrapper: Vec<OsString>,
    arguments: Vec<OsString>,
    quiet: bool,
}

impl Record {
    /// A run without further arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Starts the agent through a command that execs it, such as `setpriv`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        (self.wrapper).extend(wrapper.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Does not print what the agent said and counted, which a failing test wants to show.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Adds `-p`.
    pub fn pid(self, pid: u32) -> Self {
        self.args(["-p", &pid.to_string()])
    }

    /// Returns once it records.
    pub fn start(self) -> Recorder {
        self.start_with(|_| {})
    }

    /// As `start`, after `prepare` has had its say, such as on the environment.
    pub fn start_with(self, prepare: impl FnOnce(&mut Command)) -> Recorder {
        let folder = tempfile::tempdir().unwrap();
        // Or the target would have half of a guest's one CPU while the agent starts and finishes.
        // A command would inherit the priority, and is not running at those times.
        let goes_first = is_guest() && !self.arguments.iter().any(|argument| argument == "--");
        let nice = ["nice", "-n", "-20"].into_iter().filter(|_| goes_first);
        let mut words = (nice.map(OsString::from).chain(self.wrapper)).chain([agent().into()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["record", "-o"])
            .arg(folder.path().join("profile.folded"));
        command.arg("--stats").arg(folder.path().join("stats.json"));
        if !self
            .arguments
            .iter()
            .take_while(|argument| *argument != "--")
            .any(|argument| argument == "-F")
        {
            command.args(["-F", "997"]);
        }
        command
            .args(self.arguments)
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        prepare(&mut command);
        let mut child = command.spawn().unwrap();
        let mut recorder = Recorder {
            messages: BufReader::new(child.stderr.take().unwrap()),
            said: String::new(),
            quiet: self.quiet,
            child,
            folder,
        };
        recorder.wait_for("Recording ");
        recorder
    }

    /// Records `pid` until it has used `seconds` of CPU time.
    pub fn for_cpu_time(self, pid: u32, seconds: f64) -> Recording {
        let recorder = self.pid(pid).start();
        wait_for_cpu_time(pid, seconds);
        recorder.interrupt()
    }

    /// Records a command to its end.
    pub fn command(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Recording {
        self.args(["--"]).args(command).start().finish()
    }
}

/// A run that is under way. It is killed if this is dropped.
pub struct Recorder {
    child: Child,
    messages: BufReader<ChildStderr>,
    said: String,
    quiet: bool,
    folder: TempDir,
}

impl Recorder {
    /// The agent's PID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until the agent has said `text`.
    pub fn wait_for(&mut self, text: &str) {
        while !self.said.contains(text) {
            let read = self.messages.read_line(&mut self.said).unwrap();
            assert!(read > 0, "awaitscope ended without {text:?}: {}", self.said);
        }
    }

    /// Sends the agent a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Until the capture thread has gone to sleep a few times, so it has taken all that was waiting.
    pub fn wait_until_idle(&self) {
        let sleeps = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
            let mut words =
                (status.split_whitespace()).skip_while(|it| *it != "voluntary_ctxt_switches:");
            words.nth(1).unwrap().parse::<u64>().unwrap()
        };
        let goal = sleeps() + 4;
        eventually("an idle agent", || (sleeps() >= goal).then_some(()));
    }

    /// Ends it as Ctrl-C does.
    pub fn interrupt(self) -> Recording {
        self.signal(Signal::INT);
        self.finish()
    }

    /// Waits for its end.
    pub fn finish(mut self) -> Recording {
        self.messages.read_to_string(&mut self.said).unwrap();
        let status = self.child.wait().unwrap();
        let file = |name| self.folder.path().join(name);
        let recording = Recording::read(
            &file("profile.folded"),
            &file("stats.json"),
            status,
            self.said.clone(),
        );
        if !self.quiet {
            println!("{}{}", recording.stderr, recording.stats);
        }
        assert_eq!(
            recording.stat("taken"),
            recording.stat("samples") + recording.stat("lost")
        );
        recording
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
