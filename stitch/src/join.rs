//! Puts one sample under its async callers. Where the evidence is short, it gives none.

use awaitscope_protocol::{ChainId, Chains, TrampolineTable};

use crate::{Context, LogicalStack, Loss, Step, ThreadState};

/// Spawn chains stop growing towards the root at this many steps.
const MAX_STEPS: usize = 4096;
const USUAL_SPAWNER_STEPS: usize = 32;

/// A sampled native stack.
#[derive(Clone, Copy, Debug)]
pub struct Physical<'a> {
    /// Addresses inside instructions, leaf first.
    pub frames: &'a [u64],
    /// The walk reached the start of the thread.
    pub whole: bool,
    /// The walk followed a frame pointer somewhere, which can skip a frame.
    pub guessed: bool,
}

impl Physical<'_> {
    /// The stack as it is, without async callers.
    pub fn unjoined(&self, context: Context) -> LogicalStack {
        LogicalStack {
            context,
            truncated: !self.whole,
            steps: self.frames.iter().rev().copied().map(Step::Call).collect(),
        }
    }
}

/// A dispatcher at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    /// How many trampolines are on the stack outside it.
    pub depth: u32,
    /// Who spawned its context.
    pub origin: ChainId,
    /// The continuation that runs, then those that wait. A polled task has none.
    pub frames: &'a [u64],
    /// The chain goes on after `frames`.
    pub cut: bool,
}

/// What is known of a thread's dispatchers at the moment of a sample.
#[derive(Clone, Copy, Debug)]
pub enum Evidence<'a> {
    /// The thread's records up to the sample.
    Records(&'a ThreadState),
    /// The innermost dispatcher, read along with the sample.
    Snapshot(Snapshot<'a>),
    /// Nothing, for this reason.
    Missing(Loss),
}

/// The logical stack of `sample`.
pub fn join(
    sample: Physical<'_>,
    trampolines: &TrampolineTable,
    evidence: Evidence<'_>,
    chains: impl Chains,
) -> LogicalStack {
    let frames = sample.frames.iter().enumerate();
    let mut found =
        frames.filter_map(|(index, &address)| Some((index, trampolines.slot_of(address)?)));
    let innermost_depth = match evidence {
        Evidence::Records(thread) => thread.depth(),
        Evidence::Snapshot(snapshot) => Some(snapshot.depth),
        Evidence::Missing(_) => None,
    };
    let complete = sample.whole && !sample.guessed;

    let Some((boundary, slot)) = found.next() else {
        return sample.unjoined(match innermost_depth {
            Some(0) if complete => Context::Dispatcher,
            // The trampoline is there, but the walk stepped over it.
            Some(_) if sample.whole => Context::Lost(Loss::DepthMismatch),
            _ => Context::None,
        });
    };
    let depth = found.count() as u32;

    // A dispatcher one level further in may be active but outside its trampolines. Only a walk that
    // misses no frame can tell that from a trampoline that it did not see.
    let depth_agrees =
        innermost_depth == Some(depth) || complete && innermost_depth == Some(depth + 1);
    let running = match evidence {
        Evidence::Missing(loss) => Err(loss),
        Evidence::Records(thread) if !thread.is_synced() => Err(Loss::NoRecords),
        Evidence::Records(thread) if depth_agrees => thread.progress(depth, slot),
        Evidence::Snapshot(snapshot) if snapshot.depth == depth => Ok(snapshot),
        Evidence::Records(_) | Evidence::Snapshot(_) => Err(Loss::DepthMismatch),
    };
    running
        .and_then(|running| under_callers(&sample.frames[..boundary], running, chains))
        .unwrap_or_else(|loss| sample.unjoined(Context::Lost(loss)))
}

pub(crate) fn under_callers(
    calls: &[u64],
    running: Snapshot<'_>,
    mut chains: impl Chains,
) -> Result<LogicalStack, Loss> {
    // Leaf first, until the end.
    let mut steps = Vec::with_capacity(calls.len() + running.frames.len() + USUAL_SPAWNER_STEPS);
    steps.extend(calls.iter().copied().map(Step::Call));
    if let Some((&resumed, waiting)) = running.frames.split_first() {
        steps.push(Step::Resumed(resumed));
        steps.extend(waiting.iter().copied().map(Step::Waiting));
    }
    let (mut truncated, mut partial, mut next) = (running.cut, false, running.origin);
    while next != ChainId::NONE && !truncated {
        let entry = chains.entry(next).ok_or(Loss::NoSpawner)?;
        let room = MAX_STEPS.saturating_sub(steps.len());
        truncated = entry.addresses().len() > room;
        partial |= entry.flags.partial;
        steps.push(Step::Spawn);
        steps.extend(entry.addresses().take(room).map(Step::Call));
        steps.extend(entry.flags.respawned.then_some(Step::Respawned));
        next = entry.parent;
    }
    steps.reverse();
    Ok(LogicalStack {
        context: Context::Joined { partial },
        truncated,
        steps,
    })
}
