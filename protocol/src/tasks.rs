//! The tasks that live now. The app keeps this table with or without an agent, so it also has
//! those that suspended long before one came.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::{AtomicU64, fence};
use crate::layout::SLOT_BYTES;
use crate::{ChainId, Frame};

const INDEX_BITS: u32 = 20;
/// The most slots that a ring can have.
pub const MAX_SLOTS: u32 = 1 << INDEX_BITS;

/// A slot's index, and above it how often the slot has been taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskId(pub u64);

impl TaskId {
    /// No task.
    pub const NONE: Self = Self(0);

    /// The first owner of slot `index`.
    pub fn first(index: u32) -> Self {
        Self(index.into()).next()
    }

    /// The next owner of the same slot.
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(MAX_SLOTS.into()))
    }

    /// That of its slot.
    #[inline]
    pub fn index(self) -> usize {
        (self.0 % u64::from(MAX_SLOTS)) as usize
    }
}

/// The values of [`Slot::state`].
pub mod state {
    /// A task that is queued, and has not run yet.
    pub const QUEUED: u64 = 1;
    /// A task that waits.
    pub const SUSPENDED: u64 = 2;
    /// A suspended function inside a task. Its parent waits for it.
    pub const BRANCH: u64 = 3;
    /// A task that runs. Each further thread that runs it adds one.
    pub const RUNNING: u64 = 4;
}

/// What stands for one frame of a wait's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spot {
    /// An address inside a suspended function.
    Code(u64),
    /// The function that a task polls. The next spot may name the same one again.
    Function(u64),
    /// A [`Label`](crate::Label) in the chain table.
    Label(ChainId),
}

impl Spot {
    const KIND_SHIFT: u32 = 62;

    /// As a callstack has it.
    #[inline]
    pub fn to_frame(self) -> Frame {
        let (address, state) = match self {
            Self::Code(address) => (address, 0),
            Self::Function(address) => (address, 1),
            Self::Label(id) => (id.0.into(), 2),
        };
        Frame { address, state }
    }

    /// The reverse of [`to_frame`](Self::to_frame).
    #[inline]
    pub fn from_frame(Frame { address, state }: Frame) -> Self {
        match state {
            1 => Self::Function(address),
            2 => Self::Label(ChainId(address as u32)),
            _ => Self::Code(address),
        }
    }

    /// As [`Slot::spot`] has it.
    #[inline]
    pub fn to_word(self) -> u64 {
        let Frame { address, state } = self.to_frame();
        address | (state as u64) << Self::KIND_SHIFT
    }

    /// The reverse of [`to_word`](Self::to_word).
    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self::from_frame(Frame {
            address: word % (1 << Self::KIND_SHIFT),
            state: (word >> Self::KIND_SHIFT) as i32,
        })
    }
}

/// Nanoseconds off the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffTime {
    /// Before the wake-up.
    pub waiting: u64,
    /// From the wake-up to the resume.
    pub runnable: u64,
}

impl OffTime {
    /// The interval from `since` to `now`. `woken` is 0 if no wake-up is known.
    #[inline]
    pub fn between(since: u64, woken: u64, now: u64) -> Self {
        let now = now.max(since);
        let woken = if woken == 0 {
            now
        } else {
            woken.clamp(since, now)
        };
        Self {
            waiting: woken - since,
            runnable: now - woken,
        }
    }

    /// Whether both parts are 0.
    #[inline]
    pub fn is_zero(self) -> bool {
        self.waiting | self.runnable == 0
    }

    /// Each part, combined with that of `other`.
    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            waiting: combine(self.waiting, other.waiting),
            runnable: combine(self.runnable, other.runnable),
        }
    }

    /// The share of one among `branches`.
    #[inline]
    pub fn divided(self, branches: u64) -> Self {
        self.zip(self, |part, _| part / branches.max(1))
    }
}

/// A sum of [`OffTime`]s that one thread writes at a time.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Account([AtomicU64; 2]);

impl Account {
    /// The sum.
    #[inline]
    pub fn get(&self) -> OffTime {
        OffTime {
            waiting: self.0[0].load(Relaxed),
            runnable: self.0[1].load(Relaxed),
        }
    }

    /// Replaces the sum.
    #[inline]
    pub fn set(&self, time: OffTime) {
        self.0[0].store(time.waiting, Relaxed);
        self.0[1].store(time.runnable, Relaxed);
    }
}

/// A task, or a branch of one. Times are of the app's `CLOCK_MONOTONIC`; one from before the
/// lease, or 0, stands for the lease's start.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Slot {
    /// Its owner's [`TaskId`], or 0.
    pub id: AtomicU64,
    /// One of [`state`].
    pub state: AtomicU64,
    /// When the task was queued, or last resumed or suspended; or when a branch last took a share.
    pub since: AtomicU64,
    /// Its first wake-up after its last resume, or 0. The lowest bit says that the end of a task
    /// that it had spawned was the cause.
    pub woken: AtomicU64,
    /// How many branches have it as their parent.
    pub branches: AtomicU64,
    /// The start of the lease under which `given` and `taken` were summed.
    pub lease: AtomicU64,
    /// A [`Spot`]. If that is code, the address of the [`Link`](crate::layout::Link) that waits.
    pub spot: AtomicU64,
    /// The two words of the waker that its last poll got, xored; or how many links its chain had
    /// where it last branched, with the top bit set if the innermost may have ended.
    pub waker: AtomicU64,
    /// The time that it has passed on to each of its branches.
    pub given: Account,
    /// How much of its parent's `given` a branch has had. For a task, see [`born`](Self::born).
    pub taken: Account,
    /// A branch's parent, or a task's spawner.
    pub parent: AtomicU64,
    /// The [`ChainId`] of a task's spawner's stack, or of that of a branch that has its own.
    pub origin: AtomicU64,
    /// When a task that it had spawned last ended.
    pub child_ended: AtomicU64,
    /// Where a task's future ends in memory, if tokio keeps it; or the label of what a chain
    /// waits on; or 0.
    pub end: AtomicU64,
}

impl Slot {
    /// In [`woken`](Self::woken).
    pub const BY_CHILD: u64 = 1;
    /// In [`waker`](Self::waker).
    pub const MAY_HAVE_ENDED: u64 = 1 << 63;
    /// In [`origin`](Self::origin): the branch's stack starts at its origin, not at its parent.
    pub const OWN_ORIGIN: u64 = 1 << 32;

    /// A copy, from the bytes of a ring's file.
    pub fn from_bytes(bytes: &[u8; SLOT_BYTES]) -> Self {
        let mut words = bytes.as_chunks().0.iter();
        let mut word = || AtomicU64::new(words.next().map_or(0, |it| u64::from_le_bytes(*it)));
        Self {
            id: word(),
            state: word(),
            since: word(),
            woken: word(),
            branches: word(),
            lease: word(),
            spot: word(),
            waker: word(),
            given: Account([word(), word()]),
            taken: Account([word(), word()]),
            parent: word(),
            origin: word(),
            child_ended: word(),
            end: word(),
        }
    }

    /// Producer: gives a free slot to `id`. `fill` stores its other words.
    #[inline(always)]
    pub fn occupy(&self, id: TaskId, fill: impl FnOnce()) {
        // A reader that sees one of those must also see that the last owner has gone.
        fence(Release);
        fill();
        self.id.store(id.0, Release);
    }

    /// Agent: what `copy` loads, if the slot has had one owner all the while.
    #[inline]
    pub fn read<T>(&self, copy: impl FnOnce(TaskId) -> T) -> Option<T> {
        let id = Some(TaskId(self.id.load(Acquire))).filter(|&id| id != TaskId::NONE)?;
        let copy = copy(id);
        fence(Acquire);
        (self.id.load(Relaxed) == id.0).then_some(copy)
    }

    /// When a task was spawned, or 0.
    #[inline]
    pub fn born(&self) -> u64 {
        self.taken.get().waiting
    }

    /// The branch of its spawner that spawned a task, or none.
    #[inline]
    pub fn spawning_branch(&self) -> TaskId {
        TaskId(self.taken.get().runnable)
    }

    /// Sets both.
    #[inline]
    pub fn set_born(&self, time: u64, branch: TaskId) {
        self.taken.0[0].store(time, Relaxed);
        self.taken.0[1].store(branch.0, Relaxed);
    }

    /// What it has given to each branch under the lease that `began` then.
    #[inline]
    pub fn given_under(&self, began: u64) -> OffTime {
        match self.lease.load(Relaxed) == began {
            true => self.given.get(),
            false => OffTime::default(),
        }
    }
}

#[cfg(not(all(test, awaitscope_loom)))]
const _: () = assert!(size_of::<Slot>() == SLOT_BYTES);

/// A view of a ring's slots.
#[derive(Clone, Copy, Debug)]
pub struct TaskTable<'a>(pub(crate) &'a [Slot]);

impl<'a> TaskTable<'a> {
    /// The slot that `id` has or had.
    #[inline]
    pub fn at(&self, id: TaskId) -> Option<&'a Slot> {
        self.0.get(id.index())
    }

    /// The slot of `id`, as long as that has it.
    #[inline]
    pub fn get(&self, id: TaskId) -> Option<&'a Slot> {
        let slot = self.at(id).filter(|_| id != TaskId::NONE);
        slot.filter(|slot| slot.id.load(Relaxed) == id.0)
    }

    /// The first `count` slots, or as many as there are.
    pub fn first(&self, count: u64) -> &'a [Slot] {
        &self.0[..count.min(self.0.len() as u64) as usize]
    }
}
