//! Watches every process that `/proc` shows.

use awaitscope_ebpf::{Pid, Watch, now};
use awaitscope_proc::Proc;

use super::Capture;
use super::process::Process;
use crate::{console, target};

impl Capture {
    /// Adds those that are new since the last call. Tables, rings and runtimes wait for a sample.
    pub fn watch_all(&mut self) {
        let listed = Proc::all()
            .filter(|&it| it != Proc::own())
            .map(|it| Pid(it.0));
        let passed_over = std::mem::take(&mut self.passed_over);
        for pid in listed {
            if !self.processes.contains_key(&pid)
                && (passed_over.contains(&pid) || !self.adopt(pid))
            {
                self.passed_over.insert(pid);
            }
        }
    }

    /// False for the kernel's threads, and for what has ended or may not be read.
    fn adopt(&mut self, pid: Pid) -> bool {
        if target::regions(pid).unwrap_or_default().is_empty() {
            return false;
        }
        if let Err(error) = self.shared.sampler.watch(pid, Watch::Nothing) {
            console::warn(format_args!("process {pid} is not watched: {error}"));
            return false;
        }
        let mut process = Process::new(pid, Watch::Process, now());
        if !process.read(&mut self.shared).unwrap_or(false) {
            self.shared.sampler.forget(pid);
            return false;
        }
        process.publish(&mut self.shared);
        self.processes.insert(pid, process);
        true
    }
}
