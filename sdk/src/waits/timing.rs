//! What happens to a slot at each change of its task, and the records of that.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{
    Callstack, ChainId, Control, Keywords, MAX_RECORD_FRAMES, OffTime, Record, Ring, Spot, Stretch,
    Taker, TaskId,
};

use super::clock::LONGEST_PERIOD;
use crate::platform;
use crate::thread::Thread;

/// Shorter polls starve nobody, and get no record.
const LONG_POLL: u64 = 1_000_000;
/// How soon after a task's end a wake-up of its spawner, on the same thread, is taken for its doing.
/// A `JoinHandle` wakes by reference. A `JoinSet` wakes by value, as timers and sockets do too.
const WOKEN_BY_REFERENCE: u64 = 10_000_000;
const WOKEN_BY_VALUE: u64 = 20_000;
/// How soon the spawner must run instead, if it has a waker from before the lease.
const RESUMED_UNSEEN: u64 = 5_000_000;

/// What a branch is a part of, or what has spawned a task.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parent {
    pub id: TaskId,
    /// The branch of a spawner that was running, or none.
    pub branch: TaskId,
}

/// What a new slot says.
pub struct Identity {
    pub state: u64,
    pub parent: Parent,
    pub origin: u64,
    pub spot: u64,
}

/// A slot and the id under which it was taken, which saves each poll the search for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub id: TaskId,
    slot: Option<&'static Slot>,
}

impl Held {
    /// The child of a `fork` has an empty table at the same address, so there it finds none.
    /// Only a process that has a ring of its own may ask.
    #[inline(always)]
    pub fn slot(self) -> Option<&'static Slot> {
        self.slot.filter(|slot| slot.id.load(Relaxed) == self.id.0)
    }

    /// The same without a check.
    #[inline(always)]
    pub fn last_slot(self) -> Option<&'static Slot> {
        self.slot
    }
}

/// A thread in a process that has a ring.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub thread: &'a Thread,
    pub ring: Ring<'static>,
}

/// The same while an agent asks for waits.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    table: Table<'a>,
    began: u64,
}

/// The frames of a wait, innermost first.
pub struct Stack {
    frames: ArrayVec<awaitscope_protocol::Frame, MAX_RECORD_FRAMES>,
    cut: bool,
}

impl Stack {
    pub fn push(&mut self, spot: Spot) {
        self.cut |= self.frames.try_push(spot.to_frame()).is_err();
    }

    pub fn is_cut(&self) -> bool {
        self.cut
    }
}

impl<'a> Table<'a> {
    #[inline(always)]
    pub fn of(thread: &'a Thread) -> Option<Self> {
        platform::ring().map(|ring| Self { thread, ring })
    }

    #[inline(always)]
    pub fn slot(self, id: TaskId) -> Option<&'static Slot> {
        self.ring.tasks().get(id)
    }

    #[inline(always)]
    pub fn own(self, held: Held) -> Option<&'static Slot> {
        held.slot()
    }

    #[inline(always)]
    pub fn timing(self) -> Option<Timing<'a>> {
        let header = self.ring.header();
        let keywords = Control(header.control.load(Relaxed)).keywords();
        keywords.contains(Keywords::WAITS).then(|| Timing {
            table: self,
            began: header.began.load(Relaxed),
        })
    }

    #[inline(always)]
    pub fn claim(self, identity: Identity) -> Option<Held> {
        self.thread.enrol();
        let (id, slot) = self.thread.waits.free_slots.take(self.ring)?;
        let is_task = identity.state != state::BRANCH;
        let now = match is_task {
            true => self.timing().map_or(0, Timing::now),
            false => self.thread.waits.clock.last(),
        };
        slot.occupy(id, || {
            for (word, value) in [
                (&slot.state, identity.state),
                (&slot.parent, identity.parent.id.0),
                (&slot.origin, identity.origin),
                (&slot.spot, identity.spot),
                (&slot.since, now),
                (&slot.woken, 0),
                (&slot.branches, 0),
                (&slot.lease, 0),
                (&slot.waker, 0),
                (&slot.child_ended, 0),
                (&slot.end, 0),
            ] {
                word.store(value, Relaxed);
            }
            slot.set_born(now, identity.parent.branch);
        });
        Some(Held {
            id,
            slot: Some(slot),
        })
    }

    pub fn release(self, id: TaskId, slot: &Slot) {
        let parent = TaskId(slot.parent.load(Relaxed));
        if slot.state.load(Relaxed) != state::BRANCH {
            if let Some(timing) = self.timing() {
                timing.end(id, slot, parent);
            }
        } else if let Some(parent) = self.slot(parent) {
            parent.branches.fetch_sub(1, Relaxed);
        }
        self.thread.enrol();
        self.thread.waits.free_slots.put(id, slot);
    }
}

impl Timing<'_> {
    #[inline(always)]
    pub fn now(self) -> u64 {
        self.table.thread.waits.clock.now(self.table.ring)
    }

    /// Whether no time has passed since the slot last changed, so that there is nothing to record.
    #[inline(always)]
    pub fn is_instant(self, slot: &Slot) -> bool {
        let now = self.table.thread.waits.clock.still(self.table.ring);
        now.is_some_and(|now| now <= slot.since.load(Relaxed))
    }

    /// What a resume does besides its sums. Returns the time of the wake-up.
    #[inline(always)]
    pub fn take_wake(self, slot: &Slot) -> u64 {
        self.table.thread.waits.last_end.set((TaskId::NONE, 0));
        let woken = slot.woken.load(Relaxed);
        slot.woken.store(0, Relaxed);
        woken
    }

    /// Ends the wait of a task that was in state `was`. Returns the time that is still to be spent.
    #[inline(always)]
    pub fn resume(self, id: TaskId, slot: &Slot, was: u64) -> OffTime {
        let (since, woken, now) = (slot.since.load(Relaxed), self.take_wake(slot), self.now());
        if now <= since {
            return OffTime::default();
        }
        slot.since.store(now, Relaxed);
        self.interval(id, slot, was, [since, woken, now])
    }

    #[inline(never)]
    fn interval(self, task: TaskId, slot: &Slot, was: u64, times: [u64; 3]) -> OffTime {
        let [since, mut woken, now] = times;
        let from = since.max(self.began);
        let child_ended = slot.child_ended.load(Relaxed);
        if woken < self.began {
            let is_by_child = since < self.began && child_ended > from;
            woken = match is_by_child && now.saturating_sub(child_ended) < RESUMED_UNSEEN {
                true => child_ended | Slot::BY_CHILD,
                false => 0,
            };
        }
        let mut time = match was {
            state::QUEUED => return OffTime::between(from, from, now),
            state::SUSPENDED => OffTime::between(from, woken, now),
            _ => return OffTime::default(),
        };
        let by_child = woken & Slot::BY_CHILD != 0 && time.waiting > 1;
        self.table.thread.waits.last_wait.set((from, by_child));
        if by_child && slot.branches.load(Relaxed) == 0 {
            let to = from + std::mem::take(&mut time.waiting);
            self.record(&Record::AwaitedChild { task, from, to });
        }
        time
    }

    /// What to give to [`suspend`](Self::suspend) after a resume.
    #[inline(always)]
    pub fn doubt(self) -> u64 {
        u64::from(self.table.thread.waits.clock.is_behind()) * LONGEST_PERIOD
    }

    /// Ends a poll. Returns its length, if that is worth a record.
    #[inline(always)]
    pub fn suspend(self, slot: &Slot, doubt: u64) -> Option<u64> {
        let (since, now) = (slot.since.load(Relaxed), self.now());
        if now <= since {
            return None;
        }
        slot.since.store(now, Relaxed);
        let length = now.saturating_sub(since.max(self.began) + doubt);
        (length >= LONG_POLL).then_some(length)
    }

    fn end(self, task: TaskId, slot: &Slot, spawner: TaskId) {
        let (from, to) = (slot.born(), self.now());
        if let Some(slot) = self.table.slot(spawner) {
            slot.child_ended.store(to, Relaxed);
        }
        self.table.thread.waits.last_end.set((spawner, to));
        if to > from {
            self.record(&Record::Ended {
                task,
                spawner,
                branch: slot.spawning_branch(),
                from,
                to,
            });
        }
    }

    /// Takes what a branch's parent has given since the last time.
    #[inline(always)]
    pub fn take_share(self, slot: &Slot, parent: &Slot) -> OffTime {
        self.renew(slot);
        let given = parent.given_under(self.began);
        let share = given.zip(slot.taken.get(), u64::saturating_sub);
        slot.taken.set(given);
        share
    }

    #[inline(always)]
    fn renew(self, slot: &Slot) {
        if slot.lease.load(Relaxed) != self.began {
            slot.lease.store(self.began, Relaxed);
            slot.given.set(OffTime::default());
            if slot.state.load(Relaxed) == state::BRANCH {
                slot.taken.set(OffTime::default());
            }
        }
    }

    /// Divides `time` among the slot's branches, or records it if there is none.
    #[inline(always)]
    pub fn spend(self, id: TaskId, slot: &Slot, time: OffTime) {
        if !time.is_zero() {
            self.spend_some(id, slot, time);
        }
    }

    #[inline(never)]
    fn spend_some(self, id: TaskId, slot: &Slot, time: OffTime) {
        let waits = &self.table.thread.waits;
        let (suspended, by_child) = waits.last_wait.get();
        let taker = (slot.state.load(Relaxed) == state::BRANCH).then(|| Taker {
            branch: id,
            since: slot.since.load(Relaxed),
            suspended,
            by_child,
        });
        if taker.is_some() {
            slot.since.store(waits.clock.last(), Relaxed);
        }
        match slot.branches.load(Relaxed).cast_signed() {
            branches @ 1.. => {
                self.renew(slot);
                let share = time.divided(branches.cast_unsigned());
                slot.given
                    .set(slot.given.get().zip(share, u64::wrapping_add));
            }
            _ => self.record_at(
                |stack| self.ancestry(id, slot, stack),
                |it| taker.map_or(Record::Waited(it, time), |by| Record::Shared(it, time, by)),
            ),
        }
    }

    /// Pushes the spots of `slot` and its parents. Returns their task and the outermost one's origin.
    pub fn ancestry(self, mut id: TaskId, slot: &Slot, stack: &mut Stack) -> (TaskId, ChainId) {
        let (mut slot, mut own_origin) = (slot, None);
        while !stack.is_cut() {
            let origin = slot.origin.load(Relaxed);
            if own_origin.is_none() {
                stack.push(Spot::from_word(slot.spot.load(Relaxed)));
                own_origin = (origin & Slot::OWN_ORIGIN != 0).then_some(ChainId(origin as u32));
            }
            if slot.state.load(Relaxed) != state::BRANCH {
                return (id, own_origin.unwrap_or(ChainId(origin as u32)));
            }
            id = TaskId(slot.parent.load(Relaxed));
            match self.table.slot(id) {
                Some(parent) => slot = parent,
                None => break,
            }
        }
        (
            TaskId::NONE,
            own_origin.unwrap_or(if stack.is_cut() {
                ChainId::NONE
            } else {
                ChainId::LOST
            }),
        )
    }

    /// `fill` gives the frames, the task and the origin.
    #[cold]
    pub fn record_at(
        self,
        fill: impl FnOnce(&mut Stack) -> (TaskId, ChainId),
        record: impl for<'s> FnOnce(Stretch<'s>) -> Record<'s>,
    ) {
        let mut stack = Stack {
            frames: ArrayVec::new(),
            cut: false,
        };
        let (task, origin) = fill(&mut stack);
        self.record(&record(Stretch {
            task,
            end: self.table.thread.waits.clock.last(),
            origin,
            cut: stack.cut,
            callstack: Callstack::new(&stack.frames),
        }));
    }

    fn record(self, record: &Record<'_>) {
        self.table.thread.record_alone(record);
    }
}

/// Notes the first wake-up of a task that waits.
#[inline(always)]
pub fn note_wake_of(task: Held, by_reference: bool) {
    Thread::with(|thread| {
        let table = Table::of(thread)?;
        let (timing, slot) = (table.timing()?, table.own(task)?);
        if slot.woken.load(Relaxed) < timing.began {
            let (now, (spawner, ended)) = (timing.now(), thread.waits.last_end.get());
            let soon = if by_reference {
                WOKEN_BY_REFERENCE
            } else {
                WOKEN_BY_VALUE
            };
            let by_child = spawner == task.id && now.saturating_sub(ended) < soon;
            slot.woken.store(now | u64::from(by_child), Relaxed);
        }
        Some(())
    });
}

#[cfg(feature = "c")]
pub fn note_wake(id: TaskId, by_reference: bool) {
    let slot = Thread::with(|thread| Table::of(thread)?.slot(id));
    note_wake_of(Held { id, slot }, by_reference);
}

#[cfg(feature = "c")]
#[inline]
pub fn wants_wakes() -> bool {
    Thread::with(|thread| Table::of(thread).and_then(Table::timing).is_some())
}
