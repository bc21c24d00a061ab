//! Turns samples into blocks, each with the names and stacks that no block before it has.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::Message;
use rustc_hash::FxHashMap;

use super::container::{self, Kind};
use super::messages::{self, Block, Header, KINDS, MAX_TEXT_BYTES, MODES, Samples, Summary};
use crate::cli::Stacks;
use crate::output::{Figures, Shown};
use crate::profile::{FrameId, Profile, Sample, StackId, ThreadId};
use crate::stats::Stats;

const SAMPLES_IN_A_BLOCK: usize = 64 << 10;

/// A whole profile at once.
pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let (profile, mut encoder) = (shown.profile, Encoder::new(shown.about.title.clone()));
    let chunks = profile.samples().chunks(SAMPLES_IN_A_BLOCK).map(Some);
    let blocks = chunks.chain([None]).map(|samples| {
        match samples {
            Some(samples) => encoder.samples(profile, 0, samples),
            None => encoder.summary(profile, shown.about.duration, shown.stats),
        }
        encoder.take(profile)
    });
    container::write_all(Kind::Profile, blocks, to)
}

/// From the profile's indices to the file's numbers, which only what a sample uses gets.
#[derive(Default)]
struct Numbers {
    by_index: Vec<u32>,
    count: u32,
}

impl Numbers {
    fn get(&self, index: u32) -> Option<u32> {
        let number = self.by_index.get(index as usize).copied();
        number.filter(|&number| number != 0)
    }

    fn add(&mut self, index: u32) -> u32 {
        let index = index as usize;
        self.by_index.resize(self.by_index.len().max(index + 1), 0);
        self.count += 1;
        self.by_index[index] = self.count;
        self.count
    }
}

#[derive(Default)]
pub struct Encoder {
    /// Until the first block has it.
    title: Option<String>,
    /// Set if the file begins later than the profile: when, and how many nanoseconds later.
    later_start: Option<(SystemTime, u64)>,
    block: Block,
    texts: FxHashMap<Arc<str>, u32>,
    frames: Numbers,
    nodes: Numbers,
    threads: Numbers,
}

impl Encoder {
    pub fn new(title: String) -> Self {
        Self {
            title: Some(title),
            ..Self::default()
        }
    }

    /// For the part of a profile that begins at `start`, which is `offset` after its own.
    pub fn since(self, start: SystemTime, offset: Duration) -> Self {
        let later_start = Some((start, offset.as_nanos() as u64));
        Self {
            later_start,
            ..self
        }
    }

    pub fn samples(&mut self, profile: &Profile, draft: u32, samples: &[Sample]) {
        let (mut columns, mut time) = (Samples::default(), 0);
        columns.draft = draft;
        let offset = self.later_start.map_or(0, |it| it.1);
        for sample in samples {
            let before = std::mem::replace(&mut time, sample.time.saturating_sub(offset));
            columns.times.push(time.wrapping_sub(before).cast_signed());
            columns.threads.push(self.thread(profile, sample.thread));
            columns.activities.push(sample.activity as u8);
            columns.logical.push(self.stack(profile, sample.logical));
            columns.physical.push(self.stack(profile, sample.physical));
            columns.weights.push(sample.weight);
        }
        self.block.samples.push(columns);
    }

    pub fn settled(&mut self, drafts: Vec<u32>) {
        self.block.settled.extend(drafts);
    }

    pub fn summary(&mut self, profile: &Profile, duration: Duration, stats: &Stats) {
        let stats = serde_json::to_string(&Figures::of(profile, stats));
        self.block.summary = Some(Summary {
            duration: duration.as_nanos() as u64,
            stats: stats.expect("all its keys are text"),
            notes: profile.notes.clone(),
            problems: profile.problems.iter().cloned().collect(),
        });
    }

    /// The block of all since the last one.
    pub fn take(&mut self, profile: &Profile) -> Vec<u8> {
        let (start, offset) = self.later_start.unwrap_or((profile.start(), 0));
        let start = start.duration_since(UNIX_EPOCH);
        self.block.header = self.title.take().map(|title| Header {
            title,
            start: start.unwrap_or_default().as_nanos() as u64,
            clock: profile.clock_at_start().saturating_add(offset),
            period: profile.scale.period.as_nanos() as u64,
            mode: number_in(&MODES, profile.recorded.mode),
            is_physical: profile.recorded.stacks == Stacks::Physical,
        });
        std::mem::take(&mut self.block).encode_to_vec()
    }

    fn stack(&mut self, profile: &Profile, stack: StackId) -> u32 {
        let (mut new, mut next) = (Vec::new(), stack);
        while self.nodes.get(next.0).is_none()
            && let Some(node) = profile.tree.leaf(next)
        {
            new.push((std::mem::replace(&mut next, node.caller), node));
        }
        let mut caller = self.nodes.get(next.0).unwrap_or(0);
        for (stack, node) in new.into_iter().rev() {
            let (number, frame) = (self.nodes.add(stack.0), self.frame(profile, node.frame));
            self.block.node_callers.push(number - caller);
            self.block.node_frames.push(frame);
            self.block.node_flags.push(node.flags.0);
            caller = number;
        }
        caller
    }

    fn frame(&mut self, profile: &Profile, id: FrameId) -> u32 {
        self.frames.get(id.0).unwrap_or_else(|| {
            let frame = profile.frame(id);
            let frame = messages::Frame {
                name: self.text(&frame.name),
                kind: number_in(&KINDS, frame.kind),
                module: frame.module.as_ref().map_or(0, |it| self.text(it)),
                file: frame.file.as_ref().map_or(0, |it| self.text(it)),
                line: frame.line,
                closures: frame.closures.into(),
            };
            self.block.frames.push(frame);
            self.frames.add(id.0)
        })
    }

    fn thread(&mut self, profile: &Profile, id: ThreadId) -> u32 {
        self.threads.get(id.0).unwrap_or_else(|| {
            let thread = profile.thread(id);
            let thread = messages::Thread {
                pid: thread.process.pid,
                process_name: self.text(&thread.process.name),
                id: thread.id,
                name: self.text(&thread.name),
                labels: (thread.process.labels.iter())
                    .flat_map(|(name, value)| [self.text(name), self.text(value)])
                    .collect(),
            };
            self.block.threads.push(thread);
            self.threads.add(id.0)
        })
    }

    fn text(&mut self, text: &Arc<str>) -> u32 {
        let next = self.texts.len() as u32 + 1;
        *self.texts.entry(Arc::clone(text)).or_insert_with(|| {
            let start = (0..=MAX_TEXT_BYTES.min(text.len()))
                .rev()
                .find_map(|end| text.get(..end));
            self.block.texts.push(start.unwrap_or_default().into());
            next
        })
    }
}

fn number_in<T: PartialEq>(all: &[T], one: T) -> u32 {
    all.iter()
        .position(|it| *it == one)
        .expect("all are listed") as u32
}
