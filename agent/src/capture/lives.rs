//! Follows processes from fork to exit by the kernel's notices, and by `/proc` where those are lost.

use awaitscope_ebpf::{Change, Notice, Pid, Sample, Watch, now};

use super::process::Process;
use super::{Capture, SHORTEST_PAUSE, Shared};
use crate::naming::Message;
use crate::target;

impl Capture {
    /// Notices of processes that are not watched end here.
    pub(super) fn take_notice(&mut self, notice: Notice) {
        let (pid, time) = (notice.process, notice.time);
        if !matches!(notice.change, Change::Mapped(_)) {
            self.stirred.iter_mut().for_each(|all| _ = all.insert(pid));
        }
        let known = self.processes.get_mut(&pid);
        if known.as_ref().is_some_and(|process| time < process.since) {
            return;
        }
        match (notice.change, known) {
            (Change::Mapped(mapped), Some(process)) => {
                process.map(mapped, time, &mut self.shared);
                if process.has_its_id(&self.shared) {
                    self.dotnet
                        .add_if_found(process.label(), &mut process.dotnet);
                }
            }
            (Change::Executed(name), Some(_)) => self.execute(pid, &name, time),
            (Change::Forked(parent), _) => self.fork(parent, pid, time),
            (_, None) => {}
        }
    }

    fn fork(&mut self, parent: Pid, pid: Pid, time: u64) {
        self.remove(pid);
        let is_launched =
            (self.launcher).is_some_and(|(own, since)| own == parent && time >= since);
        let mut child = match self.processes.get(&parent) {
            _ if is_launched => Process::new(pid, Watch::Family, time),
            Some(parent) if parent.watch == Watch::Family => parent.fork(pid, time),
            _ => return,
        };
        if time < self.end_of_gap {
            child.doubt_code(&mut self.shared);
        }
        self.processes.insert(pid, child);
    }

    /// `time` is 0 if it is not known.
    fn execute(&mut self, pid: Pid, name: &str, time: u64) {
        self.take_last_waits(pid, false);
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        process.ring.detach(&mut self.rings);
        self.dotnet.remove(pid);
        process.execute(name, time, &mut self.shared);
        // It may be about to load a runtime, whose session should start early.
        self.pause = SHORTEST_PAUSE;
    }

    /// Catches up with a fork or an exec that `sample` shows and no notice has told of.
    pub(super) fn make_up_for_notices(&mut self, sample: &Sample) {
        let pid = sample.process;
        match self.processes.get(&pid) {
            Some(process) if process.made(sample) && process.ran_in(sample) => return,
            Some(process) if process.made(sample) => self.execute(pid, "", 0),
            _ => self.remove(pid),
        }
        let new = || Process::new(pid, Watch::Family, sample.time);
        let process = self.processes.entry(pid).or_insert_with(new);
        // If it has ended too, its frames stay unnamed.
        let _ = process.read(&mut self.shared);
    }

    pub(super) fn read_all_anew(&mut self) {
        self.stats.notice_gaps += 1;
        (self.end_of_gap, self.stirred) = (now(), None);
        let watched = self.shared.sampler.watched().into_iter();
        let launcher = self.launcher.map(|it| it.0);
        for pid in watched.filter(|&pid| Some(pid) != launcher) {
            let new = || Process::new(pid, Watch::Family, now());
            let process = self.processes.entry(pid).or_insert_with(new);
            if !process.read(&mut self.shared).unwrap_or(false) {
                process.doubt_code(&mut self.shared);
            }
        }
    }

    /// A process goes one sweep after its end, when its last samples have come.
    pub(super) fn sweep(&mut self) {
        let (time, mut gone) = (now(), Vec::new());
        for process in self.processes.values_mut() {
            let pid = process.pid;
            let sampler = &mut self.shared.sampler;
            let was_gone = process.gone;
            process.gone = !sampler.is_unchanged_since(pid, u64::MAX) || target::has_exited(pid);
            if was_gone && process.gone {
                // At once: a watched child may be the next to get this id.
                sampler.forget(pid);
                gone.push(pid);
            }
            process.settle(time);
        }
        gone.into_iter().for_each(|pid| self.remove(pid));
        let Shared {
            sampler,
            modules,
            outbox,
        } = &mut self.shared;
        modules.sweep(sampler.pool(), outbox);
    }

    pub(super) fn remove(&mut self, pid: Pid) {
        self.take_last_waits(pid, true);
        self.dotnet.remove(pid);
        if let Some(mut process) = self.processes.remove(&pid) {
            process.ring.detach(&mut self.rings);
            (self.shared.outbox).extend(process.mounts.take().map(Message::MountsGone));
            process.release(self.shared.sampler.pool());
        }
    }
}
