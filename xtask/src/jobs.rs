//! Runs commands side by side. Each writes to a log, which is shown if it fails.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::shell::target;
use crate::timing;

/// Reads the output of a command that has exited with success, and sums it up in a few words.
pub type Judge = Box<dyn Fn(&str) -> Result<String> + Send>;

pub struct Job {
    pub name: String,
    pub command: Command,
    /// It is killed once it has been silent for so long.
    pub patience: Option<Duration>,
    pub judge: Judge,
}

/// Starts the jobs in their order, `width` at a time. The output of a lone job is shown as it comes.
pub fn run_all(jobs: Vec<Job>, width: usize) -> Result<()> {
    let is_live = jobs.len() == 1;
    let (queue, failed) = (Mutex::new(jobs.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..width {
            scope.spawn(|| {
                while let Some(mut job) = next() {
                    if let (Err(error), Ok(mut failed)) = (job.run(is_live), failed.lock()) {
                        failed.push(format!("{}: {error:#}", job.name));
                    }
                }
            });
        }
    });
    let failed = failed.into_inner()?.join("\n");
    ensure!(failed.is_empty(), "these failed:\n{failed}");
    Ok(())
}

/// Waits for both, and gives the result of the second.
pub fn side_by_side<T>(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<T>,
) -> Result<T> {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        let first = first.join().ok().context("a thread of xtask has failed")?;
        match (first, second) {
            (Err(first), Err(second)) => bail!("{first:#}\n{second:#}"),
            (first, second) => first.and(second),
        }
    })
}

/// From now on this thread, and all that it starts, leaves a CPU at once to whoever else wants it.
pub fn give_way() -> Result<()> {
    // SAFETY: it consists of integers.
    let parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    // SAFETY: it only reads `parameters`.
    let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) };
    ensure!(result == 0, std::io::Error::last_os_error());
    Ok(())
}

impl Job {
    /// Runs Rust's test harness.
    pub fn of_tests(name: &str, command: Command) -> Self {
        Self {
            name: name.into(),
            command,
            patience: None,
            judge: Box::new(|output| Ok(format!("{} passed", passed(output)))),
        }
    }

    fn run(&mut self, is_live: bool) -> Result<()> {
        let folder = target()?.join("logs");
        std::fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.log", self.name.replace(['/', ' '], "-")));
        let log = File::create(&path)?;
        let command = self.command.stdin(Stdio::null());
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;

        let start = Instant::now();
        let end = follow(child, File::open(&path)?, self.patience, is_live)?;
        let output = String::from_utf8_lossy(&end.output).replace('\r', "");
        let verdict = end.check().and_then(|()| (self.judge)(&output));

        let summary = verdict.as_deref().unwrap_or("FAILED");
        let name = format!("{}: {summary}", self.name);
        let row = timing::row(&name, start.elapsed(), end.cpu);
        if verdict.is_err() && !is_live {
            eprintln!("{row}\n{output}");
        } else {
            eprintln!("{row}");
        }
        verdict
            .map(drop)
            .map_err(|error| anyhow!("{}: {error:#}{}", path.display(), panics(&output)))
    }
}

/// Where and why tests have failed. It goes at the very end, which is all that some CI services show.
fn panics(output: &str) -> String {
    const MOST_PANICS: usize = 4;
    const MOST_LINES: usize = 5;
    const MOST_CHARACTERS: usize = 900;
    let is_message = |line: &&str| !line.is_empty() && !line.starts_with("stack backtrace:");
    let starts = output.split("\nthread '").skip(1).take(MOST_PANICS);
    let messages = starts.map(|rest| {
        let lines = rest.lines().take_while(is_message).take(MOST_LINES);
        let lines = lines.map(|line| String::from_iter(line.chars().take(MOST_CHARACTERS)));
        format!("\n    '{}", Vec::from_iter(lines).join("\n      "))
    });
    messages.collect()
}

struct End {
    status: ExitStatus,
    cpu: Duration,
    output: Vec<u8>,
    killed_after: Option<Duration>,
}

impl End {
    fn check(&self) -> Result<()> {
        if let Some(silence) = self.killed_after {
            bail!("it hung: no output for {} s", silence.as_secs());
        }
        ensure!(self.status.success(), "{}", self.status);
        Ok(())
    }
}

/// Reads a file and not a pipe, which a process that a test leaves behind would hold open.
fn follow(
    mut child: Child,
    mut log: File,
    patience: Option<Duration>,
    is_live: bool,
) -> Result<End> {
    let (mut output, mut heard, mut killed_after) = (Vec::new(), Instant::now(), None);
    loop {
        let ended = try_wait(&child)?;
        let known = output.len();
        if log.read_to_end(&mut output)? > 0 {
            heard = Instant::now();
        }
        if is_live {
            let _ = std::io::stderr().write_all(&output[known..]);
        }
        if let Some((status, cpu)) = ended {
            return Ok(End {
                status,
                cpu,
                output,
                killed_after,
            });
        }
        if patience.is_some_and(|patience| heard.elapsed() > patience) {
            child.kill()?;
            killed_after = patience;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// As `Child::try_wait`, with the CPU time of the child and of all that it has waited for.
fn try_wait(child: &Child) -> Result<Option<(ExitStatus, Duration)>> {
    let (mut status, mut usage) = (0, timing::no_usage());
    // SAFETY: it only writes to `status` and `usage`.
    let pid = unsafe { libc::wait4(child.id() as i32, &mut status, libc::WNOHANG, &mut usage) };
    ensure!(pid >= 0, std::io::Error::last_os_error());
    Ok((pid > 0).then(|| (ExitStatus::from_raw(status), timing::cpu_time(&usage))))
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many tests Rust's harness says have passed.
pub fn passed(output: &str) -> usize {
    let counts = output.split("test result: ok. ").skip(1);
    counts
        .filter_map(|rest| rest.split(' ').next()?.parse::<usize>().ok())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(name: &str, script: &str, patience: u64) -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let log = std::env::temp_dir().join(format!("xtask-{}-{name}", std::process::id()));
        let child = command.stdout(File::create(&log)?).spawn()?;
        let reader = File::open(&log)?;
        std::fs::remove_file(log)?;
        follow(child, reader, Some(Duration::from_secs(patience)), false)?.check()
    }

    #[test]
    fn a_failure_is_summed_up_by_its_panics() {
        let output = "said\n\nthread 'one' panicked at a.rs:1:\nwhy\nstack backtrace:\n 0: f\n";
        assert_eq!(panics(output), "\n    'one' panicked at a.rs:1:\n      why");
    }

    #[test]
    fn a_job_fails_by_its_status_and_by_its_silence() {
        run("good", "echo done", 100).unwrap();
        let bad = run("bad", "exit 3", 100).unwrap_err();
        assert_eq!(bad.to_string(), "exit status: 3");
        let hung = run("hung", "echo started; exec sleep 600", 1).unwrap_err();
        assert_eq!(hung.to_string(), "it hung: no output for 1 s");
    }
}
