//! The result of a join.

/// Why a sample that ran inside a trampoline has no async callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Loss {
    /// The sample was taken before the agent had found the ring, or its thread has no lane.
    NoLane,
    /// The records before the sample were malformed or could not be read.
    NoRecords,
    /// The stack does not hold the number of trampolines that the evidence asks for.
    DepthMismatch,
    /// The sampled trampoline is not one that the chain can have reached.
    SlotMismatch,
    /// A spawner's stack is not in the app's chain table.
    NoSpawner,
    /// The process has several rings, and the sample ran a task of one that was not being read.
    OtherRing,
    /// The process has told of more distinct callers than a profile takes of one.
    TooManyCallers,
}

impl Loss {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoLane => "no_lane",
            Self::NoRecords => "no_records",
            Self::DepthMismatch => "depth_mismatch",
            Self::SlotMismatch => "slot_mismatch",
            Self::NoSpawner => "no_spawner",
            Self::OtherRing => "other_ring",
            Self::TooManyCallers => "too_many_callers",
        }
    }
}

/// What a sample's thread was doing, as far as async code goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    /// No dispatcher was active. The steps are the physical stack.
    None,
    /// A dispatcher was between two continuations. The steps are the physical stack.
    Dispatcher,
    /// The steps lead from the async callers to the leaf.
    Joined {
        /// Of some spawner only a part of the stack is known.
        partial: bool,
    },
    /// The async callers are unknown. The steps are the physical stack.
    Lost(Loss),
}

/// One element of a logical stack. `A` is an address inside an instruction, never a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<A> {
    /// A frame that is on a native stack, or was when it spawned.
    Call(A),
    /// A suspended caller.
    Waiting(A),
    /// The continuation that the dispatcher has resumed. It is usually among the calls after it too.
    Resumed(A),
    /// What follows was spawned by what came before.
    Spawn,
    /// Generations that repeat themselves are left out here.
    Respawned,
}

/// A sample's stack, root first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogicalStack<A = u64> {
    /// How the join went.
    pub context: Context,
    /// The root end is missing.
    pub truncated: bool,
    /// The stack.
    pub steps: Vec<Step<A>>,
}

impl<A> LogicalStack<A> {
    /// The same stack with each address converted.
    pub fn map<B>(self, mut convert: impl FnMut(A) -> B) -> LogicalStack<B> {
        let steps = self.steps.into_iter().map(|step| match step {
            Step::Call(address) => Step::Call(convert(address)),
            Step::Waiting(address) => Step::Waiting(convert(address)),
            Step::Resumed(address) => Step::Resumed(convert(address)),
            Step::Spawn => Step::Spawn,
            Step::Respawned => Step::Respawned,
        });
        LogicalStack {
            context: self.context,
            truncated: self.truncated,
            steps: steps.collect(),
        }
    }
}
