//! Reads a capture into a profile. Nothing in it is trusted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use prost::Message;

use super::container::{Blocks, Damage, Kind};
use super::messages::{
    Block, Header, KINDS, MAX_DEPTH, MAX_LABELS, MAX_TEXT_BYTES, MODES, Samples, Summary,
};
use crate::cli::{Mode, Stacks};
use crate::profile::{
    Activity, Flags, Frame, FrameId, Node, ProcessLabel, Profile, Recorded, Sample, StackId, Thread,
};
use crate::stats::Stats;
use crate::worst::Worst;

/// A capture that has a profile.
pub struct Saved<'a> {
    blocks: Blocks<'a>,
    pub title: String,
    pub start: SystemTime,
    pub recorded: Recorded,
    clock: u64,
    period: Duration,
}

/// What reading one has given, beside its samples.
pub struct Outcome {
    pub stats: Stats,
    pub worst: Worst,
    pub duration: Duration,
    pub damage: Option<Damage>,
}

impl<'a> Saved<'a> {
    /// `None` if it has events instead. An error follows the file's name.
    pub fn open(file: &'a [u8]) -> Result<Option<Self>> {
        let blocks = Blocks::new(file)?;
        let first = blocks.clone().next().and_then(Result::ok);
        let empty = "is cut or damaged before its first sample; copy or record it again";
        let (Kind::Profile, payload) = first.context(empty)? else {
            return Ok(None);
        };
        let header = Block::decode(&*payload).ok().and_then(|it| it.header);
        let saved = header.and_then(|header| Self::new(header, blocks));
        saved.context(empty).map(Some)
    }

    fn new(header: Header, blocks: Blocks<'a>) -> Option<Self> {
        let mode: Mode = *MODES.get(header.mode as usize)?;
        let stacks = match header.is_physical {
            true => Stacks::Physical,
            false => Stacks::Logical,
        };
        Some(Self {
            blocks,
            title: header.title,
            start: UNIX_EPOCH + Duration::from_nanos(header.start),
            recorded: Recorded { mode, stacks },
            clock: header.clock,
            period: Some(Duration::from_nanos(header.period)).filter(|it| !it.is_zero())?,
        })
    }

    pub fn read_into(&self, profile: &mut Profile) -> Outcome {
        profile.begin(self.start, self.clock);
        profile.sampled_every(self.period);
        let mut reader = Reader {
            clock: self.clock,
            ..Reader::default()
        };
        let damage = self.blocks.clone().find_map(|block| match block {
            Ok((Kind::Profile, payload)) => {
                let block = Block::decode(&*payload).ok();
                let taken = block.and_then(|block| reader.take(block, profile));
                taken.is_none().then_some(Damage::Corrupt)
            }
            Ok((Kind::Events, _)) => None,
            Err(damage) => Some(damage),
        });
        for sample in std::mem::take(&mut reader.drafts).into_values().flatten() {
            reader.add(sample, profile);
        }
        let summary = reader.summary;
        profile.notes.extend(summary.notes);
        profile.problems.extend(summary.problems);
        let mut stats: Stats = serde_json::from_str(&summary.stats).unwrap_or_default();
        // While a recording goes on, some of its samples are always on their way.
        stats.taken = stats.samples.saturating_add(stats.lost);
        Outcome {
            stats,
            worst: serde_json::from_str(&summary.stats).unwrap_or_default(),
            duration: Duration::from_nanos(summary.duration),
            damage,
        }
    }
}

/// From the file's numbers to the profile's.
#[derive(Default)]
struct Reader {
    clock: u64,
    texts: Vec<Arc<str>>,
    frames: Vec<FrameId>,
    /// With their depths.
    nodes: Vec<(StackId, u32)>,
    threads: Vec<Thread>,
    drafts: BTreeMap<u32, Vec<Sample<usize>>>,
    summary: Summary,
}

impl Reader {
    /// `None` if it makes no sense.
    fn take(&mut self, block: Block, profile: &mut Profile) -> Option<()> {
        for text in block.texts {
            (text.len() <= MAX_TEXT_BYTES).then(|| self.texts.push(text.into()))?;
        }
        for frame in block.frames {
            let optional = |number| match number {
                0 => Some(None),
                _ => self.text(number).map(Some),
            };
            let frame = profile.intern(Frame {
                name: self.text(frame.name)?,
                closures: frame.closures.try_into().ok()?,
                kind: *KINDS.get(frame.kind as usize)?,
                module: optional(frame.module)?,
                file: optional(frame.file)?,
                line: frame.line,
            });
            self.frames.push(frame);
        }
        for (at, &distance) in block.node_callers.iter().enumerate() {
            let number = self.nodes.len() as u32 + 1;
            let (caller, depth) = self.node(number.checked_sub(distance)?)?;
            let stack = profile.tree.insert(Node {
                caller,
                frame: *numbered(&self.frames, *block.node_frames.get(at)?)?,
                flags: Flags(*block.node_flags.get(at)?),
            });
            (depth < MAX_DEPTH).then(|| self.nodes.push((stack, depth + 1)))?;
        }
        for thread in block.threads {
            let (pid, name) = (thread.pid, self.text(thread.process_name)?);
            let (pairs, _) = thread.labels.as_chunks();
            let label = |&[name, value]: &[u32; 2]| self.text(name).zip(self.text(value));
            let labels = pairs.iter().take(MAX_LABELS).map(label);
            let labels = labels.collect::<Option<_>>()?;
            self.threads.push(Thread {
                process: ProcessLabel { pid, name, labels },
                id: thread.id,
                name: self.text(thread.name)?,
            });
        }
        for columns in &block.samples {
            self.take_samples(columns, profile)?;
        }
        for settled in &block.settled {
            self.drafts.remove(settled);
        }
        if let Some(summary) = block.summary {
            self.summary = summary;
        }
        Some(())
    }

    fn take_samples(&mut self, columns: &Samples, profile: &mut Profile) -> Option<()> {
        let mut time = self.clock;
        for (at, &step) in columns.times.iter().enumerate() {
            time = time.checked_add_signed(step)?;
            let thread = (*columns.threads.get(at)? as usize).checked_sub(1);
            let sample = Sample {
                time,
                thread: thread.filter(|&it| it < self.threads.len())?,
                activity: *Activity::ALL.get(usize::from(*columns.activities.get(at)?))?,
                logical: self.node(*columns.logical.get(at)?)?.0,
                physical: self.node(*columns.physical.get(at)?)?.0,
                weight: *columns.weights.get(at)?,
            };
            match columns.draft {
                0 => self.add(sample, profile),
                group => self.drafts.entry(group).or_default().push(sample),
            }
        }
        Some(())
    }

    fn add(&self, sample: Sample<usize>, profile: &mut Profile) {
        profile.add(sample.on(&self.threads[sample.thread]));
    }

    fn text(&self, number: u32) -> Option<Arc<str>> {
        numbered(&self.texts, number).cloned()
    }

    fn node(&self, number: u32) -> Option<(StackId, u32)> {
        match number {
            0 => Some((StackId::EMPTY, 0)),
            _ => numbered(&self.nodes, number).copied(),
        }
    }
}

fn numbered<T>(all: &[T], number: u32) -> Option<&T> {
    all.get(number.checked_sub(1)? as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Kind as FrameKind;
    use crate::saved::container::write_all;
    use crate::saved::encode::Encoder;

    /// A checksum does not stop a file that was made to be wrong.
    #[test]
    fn no_content_of_a_block_causes_a_panic() {
        let mut profile = Profile::for_test();
        profile.scale.period = Duration::from_millis(10);
        let frames =
            ["a", "b", "c"].map(|name| profile.intern(Frame::bare(name, FrameKind::Native)));
        (1..=3).for_each(|depth| profile.add_for_test(depth as u32, &frames[..depth]));
        let mut encoder = Encoder::new("title".into());
        encoder.samples(&profile, 0, profile.samples());
        encoder.samples(&profile, 1, profile.samples());
        let payload = encoder.take(&profile);
        let total = |payload: Vec<u8>| {
            let (mut file, mut read) = (Vec::new(), Profile::for_test());
            write_all(Kind::Profile, [payload], &mut file).unwrap();
            Saved::open(&file).ok()??.read_into(&mut read);
            Some(read.stacks().map(|it| it.2).fold(0, u64::saturating_add))
        };
        assert_eq!(total(payload.clone()), Some(6));
        for at in 0..payload.len() {
            for byte in [0, 1, 2, 3, 4, 9, 127, 128, 255] {
                let mut changed = payload.clone();
                changed[at] = byte;
                total(changed);
            }
        }
    }
}
