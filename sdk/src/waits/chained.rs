//! The place in the table of a task whose runtime resumes it as a chain of continuations.
//!
//! Several chains of one task may wait or run at once, and none has a slot of its own. So the task
//! waits while none runs, and that time goes to the chain that is resumed next.

use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{ChainId, Record, Spot, TaskId};

use super::timing::{Identity, Parent, Stack, Table};
use crate::dispatch::Node;
use crate::thread::Thread;

#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct ChainedTask(pub TaskId);

/// A task while this thread runs a part of it.
pub struct Running {
    task: TaskId,
    /// The chain's outermost function.
    root: u64,
    doubt: u64,
}

impl ChainedTask {
    pub fn begin(origin: ChainId) -> Self {
        let identity = Identity {
            state: state::QUEUED,
            parent: Parent::default(),
            origin: origin.0.into(),
            spot: 0,
        };
        let claimed = Thread::with(|thread| Table::of(thread)?.claim(identity));
        Self(claimed.map_or(TaskId::NONE, |held| held.id))
    }

    /// A wait that is cut short stands under the spawner alone: its frames may be gone.
    pub fn end(self) {
        self.with(|table, slot| {
            if let Some(timing) = table.timing() {
                let time = timing.resume(self.0, slot, slot.state.load(Relaxed));
                if !time.is_zero() {
                    timing.record_at(|_| (self.0, origin_of(slot)), |it| Record::Waited(it, time));
                }
            }
            table.release(self.0, slot);
        });
    }

    /// `first` is the chain that is resumed, and `link` where the app keeps its innermost frame.
    /// Without a chain, `function` is polled.
    #[inline]
    pub fn resume(self, first: Option<&Node>, link: u64, function: u64) -> Option<Running> {
        self.with(|table, slot| {
            let one_more = |was: u64| {
                Some(if was < state::RUNNING {
                    state::RUNNING
                } else {
                    was + 1
                })
            };
            let was = slot
                .state
                .fetch_update(Relaxed, Relaxed, one_more)
                .unwrap_or(0);
            let spot = first.map_or(Spot::Function(function), |_| Spot::Code(link));
            let is_expected = slot.spot.load(Relaxed) == spot.to_word() || was == state::QUEUED;
            let cause = ChainId(slot.end.load(Relaxed) as u32);
            slot.end.store(0, Relaxed);
            slot.spot.store(spot.to_word(), Relaxed);
            if !is_expected {
                let length = Node::frames(first).count() as u64;
                slot.waker.store(length | Slot::MAY_HAVE_ENDED, Relaxed);
            }
            let mut running = Running {
                task: self.0,
                root: function,
                doubt: 0,
            };
            let Some(timing) = table.timing() else {
                return running;
            };
            running.root = Node::frames(first).last().map_or(function, |it| it.address);
            if was < state::RUNNING {
                let time = timing.resume(self.0, slot, was);
                let frames = |stack: &mut Stack| {
                    if is_expected && cause != ChainId::NONE {
                        stack.push(Spot::Label(cause));
                    }
                    match first {
                        Some(_) => {
                            Node::frames(first).for_each(|it| stack.push(Spot::Code(it.address)))
                        }
                        None => stack.push(spot),
                    }
                    (self.0, origin_of(slot))
                };
                if !time.is_zero() {
                    timing.record_at(frames, |it| Record::Waited(it, time));
                }
                running.doubt = timing.doubt();
            }
            running
        })
    }

    /// The running chain goes on with the frame at `link`, and is then `length` frames long.
    #[inline]
    pub fn go_on(self, link: u64, length: impl FnOnce() -> usize) {
        self.with(|_, slot| {
            slot.spot.store(Spot::Code(link).to_word(), Relaxed);
            let branched = slot.waker.load(Relaxed) & !Slot::MAY_HAVE_ENDED;
            if branched != 0 {
                let word = match (length() as u64).cmp(&branched) {
                    std::cmp::Ordering::Less => 0,
                    std::cmp::Ordering::Equal => branched | Slot::MAY_HAVE_ENDED,
                    std::cmp::Ordering::Greater => branched,
                };
                slot.waker.store(word, Relaxed);
            }
        });
    }

    /// Says what the running task's next wait is on.
    #[cfg(feature = "c")]
    pub fn will_wait_on(self, cause: usize) {
        self.with(|table, slot| {
            let label = super::cause_label(table.ring, cause).unwrap_or_default();
            slot.end.store(label.0.into(), Relaxed);
        });
    }

    #[inline(always)]
    fn with<R>(self, body: impl FnOnce(Table<'_>, &Slot) -> R) -> Option<R> {
        Thread::with(|thread| {
            let table = Table::of(thread).filter(|_| self.0 != TaskId::NONE)?;
            Some(body(table, table.slot(self.0)?))
        })
    }
}

fn origin_of(slot: &Slot) -> ChainId {
    ChainId(slot.origin.load(Relaxed) as u32)
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        ChainedTask(self.task).with(|table, slot| {
            if let Some(timing) = table.timing()
                && let Some(length) = timing.suspend(slot, self.doubt)
            {
                let frames = |stack: &mut Stack| {
                    stack.push(Spot::Function(self.root));
                    (self.task, origin_of(slot))
                };
                timing.record_at(frames, |it| Record::Polled(it, length));
            }
            let one_less = |was: u64| match was {
                state::RUNNING => Some(state::SUSPENDED),
                _ => (was > state::RUNNING).then(|| was - 1),
            };
            let _ = slot.state.fetch_update(Relaxed, Relaxed, one_less);
        });
    }
}
