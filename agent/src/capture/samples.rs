//! One sample's way from the sampler to the outbox.

use awaitscope_ebpf::{End, Sample};
use awaitscope_stitch::{Context, Physical};

use super::Capture;
use super::absences::Stack;
use crate::cli::Stacks;
use crate::dotnet::{Away, Done, Output, Waiting};
use crate::jit::Sampled;
use crate::naming::{JoinedSample, Message};
use crate::profile::Thread;
use crate::spent::Spent;

impl Capture {
    pub(super) fn take_sample(&mut self, mut sample: Sample) {
        self.make_up_for_notices(&sample);
        let (pid, shared) = (sample.process, &mut self.shared);
        let process = self.processes.get_mut(&pid).expect("it is known by now");
        process.complete(&mut sample, shared);
        match sample.absence {
            Some(absence) => self.absences.sampled(absence),
            None => self.stats.frame_pointer_walks += u64::from(sample.guessed),
        }
        // To ask takes a system call, and most samples need nothing read.
        let would_read = process.dotnet.may_be_found()
            || process.jit.has_code()
            || self.stacks == Stacks::Logical && process.ring.may_look()
            || self.thread_names.iter().any(|it| it.is_due(&sample));
        let may_read = would_read && process.has_its_id(shared);
        if may_read {
            self.dotnet
                .add_if_found(process.label(), &mut process.dotnet);
            self.thread_names.iter_mut().for_each(|it| it.note(&sample));
        }
        if self.dotnet.follows(pid) {
            let frames = || sample.user.iter().copied();
            return self.dotnet.push(Waiting {
                process: process.label(),
                native: frames().map(|address| process.is_native(address)).collect(),
                places: frames().map(process.placer(sample.time, shared)).collect(),
                taken: sample.time,
                sample,
            });
        }
        if may_read && self.stacks == Stacks::Logical && process.ring.look(pid, &mut self.rings) {
            // The rest of a process's first tick goes into tables, and each sample till then lacks callers.
            process.publish(shared);
        }
        let physical = Physical {
            frames: &sample.user,
            whole: sample.end.is_whole(),
            guessed: sample.guessed,
        };
        let stack = match process.ring.found() {
            Some(ring) => ring.join(physical, &sample.evidence),
            None => physical.unjoined(Context::None),
        };
        let is_joined = matches!(stack.context, Context::Joined { .. });
        let physical = (is_joined && self.keeps_physical).then(|| physical.unjoined(Context::None));
        let stacks = std::iter::once(&stack).chain(&physical);
        let jit = (process.jit).sampled(may_read.then_some(pid), stacks);
        let label = process.label();
        let mut place = process.placer(sample.time, shared);
        let done = Done {
            process: label,
            thread: sample.thread.0,
            time: sample.time,
            stack: stack.map(&mut place),
            physical: physical.map(|stack| stack.map(place)),
            spent: Spent::Cpu,
            kernel: sample.kernel,
            end: sample.end,
            reason: None,
            // The sampler has passed over the threads that it knew to be in no dispatcher.
            absence: (sample.absence).map(|absence| Away {
                id: absence.id,
                seems_async: !sample.end.is_whole(),
            }),
        };
        self.take_joined(done, jit);
    }

    pub(super) fn pass_on_all(&mut self, output: Output) {
        self.shared.outbox.extend(output.before);
        for done in output.samples {
            self.take_joined(done, None);
        }
        self.shared.outbox.extend(output.after);
        self.stats.add_dotnet(output.counts);
    }

    fn take_joined(&mut self, done: Done, jit: Option<Sampled>) {
        if done.absence.is_none() {
            return self.pass_on(done, jit);
        }
        let stack = self.absences.joined(done, jit);
        self.pass_on_absences(stack);
    }

    pub(super) fn pass_on_absences(&mut self, stacks: impl IntoIterator<Item = Stack>) {
        for Stack { done, jit, pieces } in stacks {
            for (done, jit) in std::iter::repeat_n((done, jit), pieces as usize) {
                self.pass_on(done, jit);
            }
        }
    }

    fn pass_on(&mut self, done: Done, jit: Option<Sampled>) {
        let sample = JoinedSample {
            thread: match &self.thread_names {
                Some(names) => names.of(done.process, done.thread),
                None => Thread::unnamed(done.process, done.thread),
            },
            time: done.time,
            stack: done.stack,
            physical: done.physical,
            spent: done.spent,
            without_stack: without_stack(done.end),
            kernel: done.kernel,
            jit,
        };
        self.send(sample, done.end.name(), done.reason);
    }

    /// Counts it, as [`Stats::count`](crate::stats::Stats::count) does or as lost.
    pub(super) fn send(
        &mut self,
        sample: JoinedSample,
        walk_end: &'static str,
        reason: Option<&'static str>,
    ) {
        if !self.backlog.has_room(self.unsent_bytes, &sample) {
            return self.stats.lose_unnamed(sample.spent);
        }
        self.unsent_bytes += sample.bytes();
        (self.stats).count(&sample.stack, sample.spent, walk_end, reason);
        self.shared.outbox.push(Message::Sample(sample));
    }
}

/// What stands in for the user stack of a thread that has none.
pub fn without_stack(end: End) -> Option<&'static str> {
    match end {
        End::Exiting => Some("[exit]"),
        End::Executing => Some("[exec]"),
        End::KernelWorker => Some("[kernel worker]"),
        _ => None,
    }
}
