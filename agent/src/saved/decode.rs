//! Reads a capture into a profile. Nothing in it is trusted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::container::{Blocks, Damage, Kind};
use super::messages::{
    Block, Header, KINDS, MAX_DEPTH, MAX_LABELS, MAX_TEXT_BYTES, MODES, Samples, Summary,
};
use crate::cli::{Mode, Stacks};
use crate::profile::{
    Activity, Detail, Flags, Frame, FrameId, Node, ProcessLabel, Profile, Recorded, Sample,
    StackId, Thread,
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
        let first = blocks.clone().next();
        ensure!(first != Some(Err(Damage::TooLarge)), Damage::TooLarge);
        let first = first.and_then(Result::ok);
        let empty = "is cut or damaged before its first sample; copy or record it again";
        let (Kind::Profile, payload) = first.context(empty)? else {
            return Ok(None);
        };
        let header = Block::read(&payload).and_then(|it| it.header);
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
        let mut damage = self.blocks.clone().find_map(|block| match block {
            Ok((Kind::Profile, payload)) => {
                let block = Block::read(&payload);
                let taken = block.and_then(|block| reader.take(block, profile));
                match reader.fits(profile) {
                    true => taken.is_none().then_some(Damage::Corrupt),
                    false => Some(Damage::TooLarge),
                }
            }
            Ok((Kind::Events, _)) => None,
            Err(damage) => Some(damage),
        });
        for sample in std::mem::take(&mut reader.drafts).into_values().flatten() {
            if reader.add(sample, profile).is_none() {
                damage = Some(Damage::TooLarge);
                break;
            }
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

/// A node in the file's numbers.
struct Call {
    caller: u32,
    frame: u32,
    flags: Flags,
    depth: u32,
    /// Empty until the profile has it.
    stack: StackId,
}

/// From the file's numbers to the profile's. That gets only what the samples of the wanted times
/// and threads use, so one process's stacks do not fill the profile of another.
#[derive(Default)]
struct Reader {
    clock: u64,
    texts: Vec<Arc<str>>,
    frames: Vec<(Frame, Option<FrameId>)>,
    calls: Vec<Call>,
    threads: Vec<Thread>,
    /// Of the texts, the threads' labels and the drafts.
    other_bytes: usize,
    /// Their stacks are the file's numbers.
    drafts: BTreeMap<u32, Vec<Sample<usize>>>,
    summary: Summary,
}

impl Reader {
    fn fits(&self, profile: &Profile) -> bool {
        let tables =
            size_of_val(&*self.frames) + size_of_val(&*self.calls) + size_of_val(&*self.threads);
        profile.bytes() + tables + self.other_bytes <= profile.room.most()
    }

    /// `None` if it makes no sense, or does not fit.
    fn take(&mut self, block: Block, profile: &mut Profile) -> Option<()> {
        for text in block.texts {
            self.other_bytes += text.len() + 3 * size_of::<Arc<str>>();
            (text.len() <= MAX_TEXT_BYTES).then(|| self.texts.push(text.into()))?;
        }
        for frame in block.frames {
            let optional = |number| match number {
                0 => Some(None),
                _ => self.text(number).map(Some),
            };
            let frame = Frame {
                name: self.text(frame.name)?,
                closures: frame.closures.try_into().ok()?,
                kind: *KINDS.get(frame.kind as usize)?,
                module: optional(frame.module)?,
                file: optional(frame.file)?,
                line: frame.line,
            };
            self.frames.push((frame, None));
        }
        for (at, &distance) in block.node_callers.iter().enumerate() {
            let caller = (self.calls.len() as u32 + 1).checked_sub(distance)?;
            let (frame, depth) = (*block.node_frames.get(at)?, self.depth(caller)? + 1);
            numbered(&self.frames, frame).filter(|_| depth <= MAX_DEPTH)?;
            self.calls.push(Call {
                caller,
                frame,
                flags: Flags(*block.node_flags.get(at)?),
                depth,
                stack: StackId::EMPTY,
            });
        }
        for thread in block.threads {
            let (pid, name) = (thread.pid, self.text(thread.process_name)?);
            let (pairs, _) = thread.labels.as_chunks();
            let label = |&[name, value]: &[u32; 2]| self.text(name).zip(self.text(value));
            let labels = pairs.iter().take(MAX_LABELS).map(label);
            let labels = labels.collect::<Option<_>>()?;
            self.other_bytes += pairs.len() * 2 * size_of::<Arc<str>>();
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
            let drafts = self.drafts.remove(settled).unwrap_or_default();
            self.other_bytes -= size_of_val(&*drafts);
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
            let stack = |number: &u32| self.depth(*number).map(|_| StackId(*number));
            let sample = Sample {
                time,
                thread: thread.filter(|&it| it < self.threads.len())?,
                activity: *Activity::ALL.get(usize::from(*columns.activities.get(at)?))?,
                logical: stack(columns.logical.get(at)?)?,
                physical: stack(columns.physical.get(at)?)?,
                weight: *columns.weights.get(at)?,
            };
            match columns.draft {
                0 => self.add(sample, profile)?,
                group => {
                    self.other_bytes += size_of_val(&sample);
                    self.drafts.entry(group).or_default().push(sample);
                }
            }
        }
        Some(())
    }

    /// `None` once the profile is too large.
    fn add(&mut self, mut sample: Sample<usize>, profile: &mut Profile) -> Option<()> {
        // Of an unwanted one, the profile only takes the weight.
        if !profile.is_unwanted(sample.time, &self.threads[sample.thread]) {
            for (stack, kind) in [
                (&mut sample.logical, Stacks::Logical),
                (&mut sample.physical, Stacks::Physical),
            ] {
                let is_needed = profile.detail > Detail::Totals || profile.view.stacks == kind;
                *stack = self.insert(stack.0 * u32::from(is_needed), profile);
            }
        }
        profile.add(sample.on(&self.threads[sample.thread]));
        self.fits(profile).then_some(())
    }

    fn insert(&mut self, leaf: u32, profile: &mut Profile) -> StackId {
        let (mut new, mut next) = (Vec::new(), leaf);
        while let Some(call) = numbered(&self.calls, next).filter(|it| it.stack == StackId::EMPTY) {
            new.push(std::mem::replace(&mut next, call.caller));
        }
        let mut caller = numbered(&self.calls, next).map_or(StackId::EMPTY, |it| it.stack);
        for number in new.into_iter().rev() {
            let call = &mut self.calls[number as usize - 1];
            let (frame, id) = &mut self.frames[call.frame as usize - 1];
            let (frame, flags) = (
                *id.get_or_insert_with(|| profile.intern(frame.clone())),
                call.flags,
            );
            call.stack = profile.tree.insert(Node {
                caller,
                frame,
                flags,
            });
            caller = call.stack;
        }
        caller
    }

    fn text(&self, number: u32) -> Option<Arc<str>> {
        numbered(&self.texts, number).cloned()
    }

    fn depth(&self, node: u32) -> Option<u32> {
        match node {
            0 => Some(0),
            _ => numbered(&self.calls, node).map(|call| call.depth),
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
