//! Follows the records of one thread.

use awaitscope_protocol::{Callstack, ChainId, MAX_CHAIN_FRAMES, Record, Resume, TRAMPOLINES};

use crate::{Loss, Snapshot};

/// More nested dispatchers than this do not fit in a sampled stack anyway.
const MAX_DISPATCHERS: usize = 512;

#[derive(Debug)]
struct Dispatcher {
    depth: u32,
    origin: ChainId,
    first_slot: u8,
    cut: bool,
    /// Where its frames start in `ThreadState::frames`.
    first_frame: usize,
    wraps: u64,
    unwound: u64,
}

/// The dispatchers that are active on a thread, after the records applied so far.
#[derive(Debug, Default)]
pub struct ThreadState {
    /// Nothing is believed before a reset.
    synced: bool,
    /// Outermost first.
    dispatchers: Vec<Dispatcher>,
    frames: Vec<u64>,
}

impl ThreadState {
    /// Takes the thread's next record. One that makes no sense counts as a gap.
    #[inline(always)]
    pub fn apply(&mut self, record: &Record<'_>) {
        if matches!(record, Record::Reset) {
            self.dispatchers.clear();
            self.frames.clear();
            self.synced = true;
        } else if self.synced {
            self.synced = self.follow(record).is_some();
        }
    }

    /// Records are missing here. Nothing is believed until the next reset.
    pub fn gap(&mut self) {
        self.synced = false;
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.dispatchers.capacity() * size_of::<Dispatcher>()
            + self.frames.capacity() * size_of::<u64>()
    }

    /// Whether the records since the last reset are complete and make sense.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    #[inline(always)]
    fn follow(&mut self, record: &Record<'_>) -> Option<()> {
        match record {
            Record::ResumeCallstack(resume) => self.push(resume)?,
            Record::AppendCallstack(callers) => self.append(callers)?,
            Record::SuspendContext | Record::CompleteContext => {
                self.frames.truncate(self.dispatchers.pop()?.first_frame);
            }
            Record::Wrapped { times } => {
                let top = self.dispatchers.last_mut()?;
                top.wraps = top.wraps.checked_add((*times).into())?;
            }
            Record::Unwound { frames } => {
                let top = self.dispatchers.last_mut()?;
                top.unwound = top.unwound.checked_add((*frames).into())?;
            }
            Record::Called { slot, callstack } => self.descend(*slot, callstack)?,
            Record::Reset
            | Record::Metadata { .. }
            | Record::Time { .. }
            | Record::CreateContext { .. }
            | Record::CreateCallstack { .. }
            | Record::ResumeContext { .. }
            | Record::SuspendCallstack(_)
            | Record::Waited(..)
            | Record::Shared(..)
            | Record::Polled(..)
            | Record::AwaitedChild { .. }
            | Record::Ended { .. } => {}
        }
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, resume: &Resume<'_>) -> Option<()> {
        // The dispatcher outside is in a trampoline or between two, so depth grows by one or none.
        let depths = self
            .dispatchers
            .last()
            .map_or(0..=0, |outer| outer.depth..=outer.depth + 1);
        if !depths.contains(&resume.depth) || self.dispatchers.len() == MAX_DISPATCHERS {
            return None;
        }
        self.dispatchers.push(Dispatcher {
            depth: resume.depth,
            origin: resume.origin,
            first_slot: resume.slot,
            cut: resume.cut,
            first_frame: self.frames.len(),
            wraps: 0,
            unwound: 0,
        });
        match resume.callstack.is_empty() {
            true => Some(()),
            false => self.append(&resume.callstack),
        }
    }

    fn append(&mut self, callers: &Callstack<'_>) -> Option<()> {
        let present = self.frames.len() - self.dispatchers.last()?.first_frame;
        (present + callers.len() <= MAX_CHAIN_FRAMES).then(|| {
            for frame in callers.frames() {
                self.frames.push(frame.address);
            }
        })
    }

    /// Replaces the innermost chain's frames, up to the one that ran through `slot`, by `new`.
    fn descend(&mut self, slot: u8, new: &Callstack<'_>) -> Option<()> {
        let left = self.progress(self.depth()?, slot).ok()?.frames.len();
        let first_kept = self.frames.len() - left.checked_sub(1)?;
        let top = self.dispatchers.last_mut()?;
        let addresses = new.frames().map(|frame| frame.address);
        self.frames.splice(top.first_frame..first_kept, addresses);
        (top.first_slot, top.wraps, top.unwound) = (0, 0, 0);
        let most = top.first_frame + MAX_CHAIN_FRAMES;
        top.cut |= self.frames.len() > most;
        self.frames.truncate(most);
        Some(())
    }

    /// The depth of the innermost dispatcher.
    pub(crate) fn depth(&self) -> Option<u32> {
        self.dispatchers
            .last()
            .filter(|_| self.synced)
            .map(|top| top.depth)
    }

    /// What is left of the chain whose dispatcher, at `depth`, is inside trampoline `slot`.
    pub(crate) fn progress(&self, depth: u32, slot: u8) -> Result<Snapshot<'_>, Loss> {
        let index = self
            .dispatchers
            .iter()
            .rposition(|dispatcher| dispatcher.depth == depth);
        let index = index.ok_or(Loss::DepthMismatch)?;
        let dispatcher = &self.dispatchers[index];
        let end = self
            .dispatchers
            .get(index + 1)
            .map_or(self.frames.len(), |inner| inner.first_frame);
        let frames = &self.frames[dispatcher.first_frame..end];

        let done = (dispatcher.wraps.saturating_mul(TRAMPOLINES as u64))
            .saturating_add(slot.into())
            .checked_sub(dispatcher.first_slot.into())
            // A polled task has no frames, and only its first slot.
            .filter(|&done| done >= dispatcher.unwound && done < frames.len().max(1) as u64)
            .ok_or(Loss::SlotMismatch)?;
        Ok(Snapshot {
            depth,
            origin: dispatcher.origin,
            frames: &frames[done as usize..],
            cut: dispatcher.cut,
        })
    }
}
