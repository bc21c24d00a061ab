//! A child process that ends with its test.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tempfile::TempDir;

/// Only keeps a broken test from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

/// Kills the child when dropped.
#[derive(Debug)]
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    _temporary: TempDir,
}

impl Running {
    /// Starts `command` with pipes for its standard input and output.
    ///
    /// A killed runtime leaves its sockets behind, so unless the command sets or removes `TMPDIR`,
    /// it gets one that is deleted afterwards.
    pub fn spawn(command: &mut Command) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        if !command.get_envs().any(|(name, _)| name == "TMPDIR") {
            command.env("TMPDIR", temporary.path());
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            _temporary: temporary,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next line of its output.
    pub fn read_line(&mut self) -> String {
        self.lines
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|error| panic!("no line from process {}: {error}", self.id()))
    }

    /// Sends a command, and returns the lines that come before `done`.
    pub fn ask(&mut self, command: &str) -> String {
        self.write_line(command);
        let lines = std::iter::repeat_with(|| self.read_line() + "\n");
        lines.take_while(|line| line != "done\n").collect()
    }

    /// Sends a line to its input.
    pub fn write_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("the input is open");
        writeln!(input, "{line}").unwrap();
    }

    /// Closes its input and waits for it to end.
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Ends it now.
    pub fn kill(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
