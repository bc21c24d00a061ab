//! One run of `perf record`, and `awaitscope report` on files.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use crate::{Recording, agent};

/// It samples a process at 997 Hz, into `perf.data`. It is killed if this is dropped.
pub struct PerfRecord {
    child: Child,
    messages: BufReader<ChildStderr>,
}

impl PerfRecord {
    /// Returns once it records. With `-o -` among the `options`, the file gets its output.
    pub fn start(folder: &Path, pid: u32, options: &str) -> Self {
        let always = "record -N -k mono -e cpu-clock -F 997 -D -1 --control fd:0,2";
        let mut perf = Command::new("perf");
        perf.args(always.split(' ').chain(options.split(' ')));
        perf.args(["-p", &pid.to_string()]).current_dir(folder);
        match options.contains("-o -") {
            true => perf.stdout(File::create(folder.join("perf.data")).unwrap()),
            false => perf.args(["-o", "perf.data"]),
        };
        let child = perf.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.expect("perf is installed");
        let messages = BufReader::new(child.stderr.take().unwrap());
        let mut this = Self { child, messages };
        writeln!(this.child.stdin.as_ref().unwrap(), "enable").unwrap();
        let mut said = String::new();
        while !said.ends_with("ack\n") {
            assert!(this.messages.read_line(&mut said).unwrap() > 0, "{said}");
        }
        this
    }

    /// Ends it, unless it has ended with its process.
    pub fn stop(mut self) {
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "stop");
        let mut said = String::new();
        self.messages.read_to_string(&mut said).unwrap();
        assert!(self.child.wait().unwrap().success(), "{said}");
    }
}

impl Drop for PerfRecord {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `awaitscope report` in `folder`, which must succeed.
pub fn report_in(folder: &Path, arguments: &str) -> Recording {
    let mut report = Command::new(agent());
    report.arg("report").args(arguments.split(' '));
    report.args(["--stats", "stats.json", "-o", "profile.folded"]);
    let output = report
        .current_dir(folder)
        .env_remove("DEBUGINFOD_URLS")
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    let (folded, stats) = (folder.join("profile.folded"), folder.join("stats.json"));
    let recording = Recording::read(&folded, &stats, output.status, said);
    println!("{}{}", recording.stderr, recording.stats);
    recording
}
