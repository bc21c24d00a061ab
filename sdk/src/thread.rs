//! What the SDK keeps for each thread: its dispatchers, its lane, and its watch on the lease.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use awaitscope_protocol::{Batch, Control, Keywords, Lane, LaneWriter, Record, Ring};

use crate::dispatch::Dispatcher;
use crate::lease::{self, LeaseWatch};
use crate::waits::ThreadWaits;
use crate::{platform, sync_point};

/// Stands in for the control word until the thread has tried to get a lane.
static UNCLAIMED: AtomicU64 = AtomicU64::new(u64::MAX);
/// Stands in for it when the thread has no lane.
static NEVER: AtomicU64 = AtomicU64::new(Control::OFF.0);
static NO_RING: AtomicU32 = AtomicU32::new(0);

/// Tells a process's ring from those of its ancestors.
pub(crate) type Generation = NonZeroU32;

#[derive(Clone, Copy)]
struct Claim {
    ring: Ring<'static>,
    lane: Lane<'static>,
    thread_id: u32,
}

/// It has no destructor, so tasks can be dropped by other thread-local destructors.
pub(crate) struct Thread {
    /// The sampler reads this; the lane publishes its address.
    pub innermost: Cell<*const Dispatcher<'static>>,
    pub waits: ThreadWaits,
    control: Cell<&'static AtomicU64>,
    /// 0 unless the thread has a lane, and its ring is this process's.
    generation: Cell<&'static AtomicU32>,
    claim: Cell<Option<Claim>>,
    lane_is_writable: Cell<bool>,
    lease_watch: LeaseWatch,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            innermost: Cell::new(std::ptr::null()),
            waits: ThreadWaits::new(),
            control: Cell::new(&UNCLAIMED),
            generation: Cell::new(&NO_RING),
            claim: Cell::new(None),
            lane_is_writable: Cell::new(false),
            lease_watch: LeaseWatch::new(),
        }
    };
    static RELEASE_AT_EXIT: ReleaseAtExit = const { ReleaseAtExit };
}

struct ReleaseAtExit;

impl Drop for ReleaseAtExit {
    fn drop(&mut self) {
        Thread::with(|thread| {
            thread.control.set(&NEVER);
            thread.generation.set(&NO_RING);
            if let Some(claim) = thread.own_claim() {
                claim.ring.release_lane(claim.thread_id, claim.lane);
            }
            thread.claim.set(None);
            thread.waits.free_slots.give_away();
        });
    }
}

impl Thread {
    #[inline(always)]
    pub fn with<R>(body: impl FnOnce(&Thread) -> R) -> R {
        // `LocalKey::with` around `body` would put frames of its own into every spawner's stack.
        let thread = THREAD.with(std::ptr::from_ref);
        // SAFETY: a thread-local without a destructor lives as long as its thread, and `Thread`
        // is not `Sync`, so the reference stays on this one.
        body(unsafe { &*thread })
    }

    #[inline(always)]
    pub fn innermost<R>(&self, body: impl FnOnce(Option<&Dispatcher<'_>>) -> R) -> R {
        // SAFETY: a dispatcher takes itself off the list before its stack frame ends, and that
        // frame is outside this call.
        body(unsafe { self.innermost.get().as_ref() })
    }

    /// Writes what `fill` pushes, if an agent wants records. Without one this is a load and a branch.
    #[inline(always)]
    pub fn record(&self, fill: impl FnOnce(&mut Batch<'_>, Keywords)) {
        if self.keywords().contains(Keywords::DISPATCH) {
            self.record_for_agent(fill);
        }
    }

    #[inline(always)]
    fn keywords(&self) -> Keywords {
        Control(self.control.get().load(Relaxed)).keywords()
    }

    /// That of the ring, if the thread has its lane and no agent wants records or times of it.
    #[inline(always)]
    pub fn unwatched_ring(&self) -> Option<Generation> {
        const WATCHING: u16 = Keywords::DISPATCH.bits() | Keywords::WAITS.bits();
        if self.keywords().bits() & WATCHING != 0 {
            return None;
        }
        Generation::new(self.generation.get().load(Relaxed))
    }

    #[inline(always)]
    pub fn is_unwatched(&self) -> bool {
        self.unwatched_ring().is_some()
    }

    /// Whether the thread has its lane, and no agent wants anything.
    #[inline(always)]
    pub fn has_no_agent(&self) -> bool {
        self.keywords() == Keywords::NONE && self.generation.get().load(Relaxed) != 0
    }

    /// Whether an agent goes by time. It has no sampler that could read the dispatchers itself.
    #[cfg(feature = "c")]
    #[inline(always)]
    pub fn is_followed_by_time(&self) -> bool {
        self.keywords().contains(Keywords::TIME)
    }

    /// Writes a record that needs no sync point before it.
    pub fn record_alone(&self, record: &Record<'_>) {
        self.enrol();
        let Some(Claim { lane, .. }) = self.own_claim() else {
            return;
        };
        if self.make_writable(lane) {
            LaneWriter::write(lane, |batch| batch.push(record));
        } else {
            LaneWriter::discard(lane, |batch| batch.push(record));
        }
    }

    /// Gets the thread a lane, and has it give that and its free slots back when it ends.
    #[inline]
    pub fn enrol(&self) {
        if std::ptr::eq(self.control.get(), &UNCLAIMED) {
            self.claim_lane();
        }
    }

    fn make_writable(&self, lane: Lane<'_>) -> bool {
        if !self.lane_is_writable.get() {
            self.lane_is_writable
                .set(platform::make_lane_writable(lane.index()));
        }
        self.lane_is_writable.get()
    }

    #[inline(never)]
    fn record_for_agent(&self, fill: impl FnOnce(&mut Batch<'_>, Keywords)) {
        let Some((claim, control)) = self.lease() else {
            return;
        };
        let fill = |batch: &mut Batch<'_>| fill(batch, control.keywords());
        if claim.lane.control().synced.load(Relaxed) == control.0 || self.sync(claim, control) {
            LaneWriter::write(claim.lane, fill);
        } else {
            LaneWriter::discard(claim.lane, fill);
        }
    }

    /// Describes the thread's dispatchers anew.
    pub fn resync(&self) {
        self.leave_sync();
        self.record(|_, _| {});
    }

    /// Says that the records so far do not describe what the thread does next.
    #[inline]
    pub fn leave_sync(&self) {
        if self.keywords().contains(Keywords::DISPATCH)
            && let Some(claim) = self.own_claim()
        {
            claim.lane.control().synced.store(0, Relaxed);
        }
    }

    /// The child of a `fork` has a ring of its own, in which this thread has no lane yet.
    #[cfg_attr(
        not(all(
            target_os = "linux",
            any(target_arch = "x86_64", target_arch = "aarch64"),
            not(awaitscope_portable)
        )),
        expect(dead_code, reason = "no ring, so nothing to do at a fork")
    )]
    pub fn move_to_new_ring(&self) {
        self.control.set(&UNCLAIMED);
        self.generation.set(&NO_RING);
        self.lane_is_writable.set(false);
        lease::forget_beat();
        // A thread that forks inside a dispatcher may write no record for a long time.
        if self.claim.take().is_some() {
            self.claim_lane();
        }
    }

    /// A child that has skipped the handlers of `fork` still has its parent's claim.
    #[inline]
    fn own_claim(&self) -> Option<Claim> {
        self.claim.get().filter(|_| platform::ring().is_some())
    }

    /// The thread's lane and the control word, if that asks for records.
    #[inline]
    fn lease(&self) -> Option<(Claim, Control)> {
        let claim = self.own_claim().or_else(|| self.claim_lane())?;
        let control = Control(claim.ring.header().control.load(Relaxed));
        self.watch_lease(claim.ring, control);
        let wanted = control.keywords().contains(Keywords::DISPATCH);
        wanted.then_some((claim, control))
    }

    /// Call for each piece of work that is done for the agent, so that it ends if that has died.
    #[inline]
    pub fn watch_lease(&self, ring: Ring<'_>, control: Control) {
        self.lease_watch.note_chore(ring, control);
    }

    /// Runs with or without an agent: one that comes during a long poll finds the thread by its lane.
    #[cold]
    fn claim_lane(&self) -> Option<Claim> {
        self.control.set(&NEVER);
        let ring = platform::ring()?;
        RELEASE_AT_EXIT.try_with(|_| ()).ok()?;
        let thread_id = platform::thread_id();
        let lane = ring.claim_lane(thread_id)?;
        let innermost = self.innermost.as_ptr() as u64;
        lane.control().innermost.store(innermost, Release);
        self.control.set(&ring.header().control);
        (self.generation).set(platform::ring_generation().unwrap_or(&NO_RING));
        self.claim.set(Some(Claim {
            ring,
            lane,
            thread_id,
        }));
        self.claim.get()
    }

    #[cold]
    fn sync(&self, claim: Claim, control: Control) -> bool {
        let Claim { lane, .. } = claim;
        // Wait for real room: a sync point that is dropped again at once only costs the app time.
        if !self.make_writable(lane) || lane.free() < lane.capacity() / 4 {
            return false;
        }
        let written = LaneWriter::write(lane, |batch| {
            self.innermost(|innermost| {
                sync_point::push_sync_point(batch, control.keywords(), claim.thread_id, innermost);
            });
        });
        if written {
            lane.control().synced.store(control.0, Release);
        }
        written
    }
}
