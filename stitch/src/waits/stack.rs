//! Where a task waits.

use awaitscope_protocol::{ChainId, Chains, Spot, Stretch};

use crate::join::{Snapshot, under_callers};
use crate::{Context, LogicalStack, Loss, Step};

/// A wait's frames inside its task, and who spawned that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WaitStack {
    /// The spawner of the outermost spot.
    pub origin: ChainId,
    /// The spots go on towards the root.
    pub cut: bool,
    /// Innermost first.
    pub spots: Vec<Spot>,
}

impl WaitStack {
    /// One that admits to know no callers.
    pub(super) fn lost() -> Self {
        Self {
            origin: ChainId::LOST,
            ..Self::default()
        }
    }

    /// Becomes the stack of `stretch`, in the memory that it has.
    pub(super) fn read(&mut self, stretch: &Stretch<'_>) {
        (self.origin, self.cut) = (stretch.origin, stretch.cut);
        self.spots.clear();
        for frame in stretch.callstack.frames() {
            self.spots.push(Spot::from_frame(frame));
        }
    }

    /// The spots under their spawners.
    pub fn join(&self, chains: impl Chains) -> LogicalStack<Spot> {
        let task = Snapshot {
            depth: 0,
            origin: self.origin,
            frames: &[],
            cut: self.cut,
        };
        let lost = |loss: Loss| LogicalStack {
            context: Context::Lost(loss),
            truncated: false,
            steps: Vec::new(),
        };
        let mut stack = under_callers(&[], task, chains)
            .unwrap_or_else(lost)
            .map(Spot::Code);
        let is_lost = matches!(stack.context, Context::Lost(_));
        let steps = self.spots.iter().rev().filter_map(|&spot| match spot {
            Spot::Code(0) | Spot::Function(0) => None,
            // Without a context only calls are shown.
            _ if is_lost => Some(Step::Call(spot)),
            Spot::Code(_) => Some(Step::Waiting(spot)),
            Spot::Function(_) => Some(Step::Resumed(spot)),
            Spot::Label(_) => Some(Step::Call(spot)),
        });
        stack.steps.extend(steps);
        stack
    }
}
