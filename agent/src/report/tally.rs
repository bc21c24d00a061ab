//! Counts each sample and hands it to the naming thread.

use std::sync::Arc;

use anyhow::Result;
use awaitscope_stitch::{Context, LogicalStack, Step};

use super::perf::PerfSample;
use crate::cli::Mode;
use crate::jit::{JitNames, Sampled};
use crate::naming::{JoinedSample, Message, Naming, Place};
use crate::profile::{Profile, Thread};
use crate::spent::Spent;
use crate::stats::Stats;

const BATCH: usize = 1024;

pub struct Tally {
    naming: Naming,
    batch: Vec<Message>,
    pub stats: Stats,
    /// The time of the latest sample. Waits that are summed over a whole file get it too.
    pub latest: u64,
}

impl Tally {
    pub fn new(mode: Mode, naming: Naming) -> Self {
        Self {
            naming,
            batch: Vec::new(),
            stats: Stats::new(mode),
            latest: 0,
        }
    }

    pub fn send(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.batch.extend(messages);
        if self.batch.len() >= BATCH {
            self.naming.wait_for_room();
            self.naming.send(std::mem::take(&mut self.batch));
        }
    }

    /// `reason` says why `stack` lacks its async callers. The sample's places are its physical stack.
    pub fn add(
        &mut self,
        sample: PerfSample,
        stack: LogicalStack<Place>,
        reason: Option<&'static str>,
    ) {
        self.add_with(sample, stack, reason, None);
    }

    /// `addresses` are those of `stack`, and `names` those of the code that the process generated.
    pub fn add_native(
        &mut self,
        sample: PerfSample,
        stack: LogicalStack<Place>,
        mut addresses: Vec<u64>,
        names: Option<&Arc<JitNames>>,
    ) {
        let jit = names.map(|names| {
            if matches!(stack.context, Context::Joined { .. }) {
                addresses.extend(sample.user.iter().rev());
            }
            let names = Arc::clone(names);
            Sampled { names, addresses }
        });
        self.add_with(sample, stack, None, jit);
    }

    fn add_with(
        &mut self,
        sample: PerfSample,
        stack: LogicalStack<Place>,
        reason: Option<&'static str>,
        jit: Option<Sampled>,
    ) {
        self.stats
            .count(&stack, sample.spent, sample.cut.unwrap_or_default(), reason);
        self.stats.frame_pointer_walks += u64::from(sample.guessed && sample.spent == Spent::Cpu);
        self.latest = self.latest.max(sample.time);
        let is_joined = matches!(stack.context, Context::Joined { .. });
        self.send([Message::Sample(JoinedSample {
            physical: is_joined.then(|| physical(sample.places.iter().copied(), &sample)),
            thread: Thread {
                process: sample.process,
                id: sample.thread,
                name: sample.thread_name,
            },
            time: sample.time,
            stack,
            spent: sample.spent,
            without_stack: None,
            kernel: sample.kernel,
            jit,
        })]);
    }

    /// Time that no sample of perf's stands for.
    pub fn add_suspended(&mut self, sample: JoinedSample) {
        self.stats.count(&sample.stack, sample.spent, "", None);
        self.send([Message::Sample(sample)]);
    }

    pub fn finish(self) -> Result<(Profile, Stats)> {
        self.naming.send(self.batch);
        Ok((self.naming.finish()?, self.stats))
    }
}

/// The stack of `sample` with no join. `places` are leaf first.
pub fn physical(
    places: impl DoubleEndedIterator<Item = Place>,
    sample: &PerfSample,
) -> LogicalStack<Place> {
    LogicalStack {
        context: Context::None,
        truncated: sample.cut.is_some(),
        steps: places.rev().map(Step::Call).collect(),
    }
}
