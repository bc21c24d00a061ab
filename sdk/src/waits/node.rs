//! A polled future's place in the table: a task, or a branch of the one that polls it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{ChainId, Record, Spot, TaskId};

use super::clock::LONGEST_PERIOD;
use super::label::AwaitSite;
use super::relay::{Lent, Relay};
use super::timing::{Held, Identity, Parent, Table};
use crate::thread::{Generation, Thread};

/// What a future is.
#[derive(Clone, Copy)]
pub enum Kind {
    /// The task of a tokio runtime, with the address of its `poll`, and where it ends in memory.
    Spawned(ChainId, u64, u64),
    /// A task of any executor, or a part of one.
    Traced(ChainId, u64),
    /// The body of a function with `#[frame]`, and its type's name.
    Frame(&'static AwaitSite, &'static str),
}

#[derive(Debug, Default)]
pub struct Node {
    held: Cell<Held>,
    /// Until it has a slot: the task that made it.
    spawner: Parent,
    relay: Option<Arc<Relay>>,
}

// SAFETY: the cell is used only through `&mut self`.
unsafe impl Sync for Node {}
impl std::panic::RefUnwindSafe for Node {}

/// A node during its poll.
pub struct Active<'a> {
    outer: *const Active<'static>,
    /// Only a frame or a branch needs it.
    detail: Option<&'a Detail<'a>>,
    held: &'a Cell<Held>,
    task: TaskId,
}

/// What says where a node waits.
struct Detail<'a> {
    kind: Kind,
    /// Where a frame has suspended in this poll, and on what type.
    site: Cell<Option<(&'static AwaitSite, &'static str)>>,
    /// The line of the `join!` or `select!` that it is in.
    macro_site: &'a Cell<Option<&'static AwaitSite>>,
}

impl Node {
    /// For a future that the running task, if there is one, has just made.
    #[inline]
    pub fn new() -> Self {
        Self {
            held: Cell::default(),
            spawner: Thread::with(Active::spawner),
            relay: None,
        }
    }

    /// For a task that is about to be queued.
    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub fn queued(origin: ChainId, function: u64) -> Self {
        let spawner = Thread::with(Active::spawner);
        Self {
            held: Cell::new(claim_queued(origin, function, spawner)),
            spawner,
            relay: None,
        }
    }

    /// Calls `poll`. A frame keeps `macro_site` from one poll to the next.
    #[inline(always)]
    pub fn poll<T>(
        &mut self,
        kind: Kind,
        macro_site: &Cell<Option<&'static AwaitSite>>,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        Thread::with(
            #[inline(always)]
            |thread| {
                let outer = Active::of(thread).filter(|_| !matches!(kind, Kind::Spawned(..)));
                let (task, doubt) = match outer {
                    Some(outer) => {
                        resume_branch(thread, self.held.get(), outer.held.get());
                        (outer.task, None)
                    }
                    None => {
                        let doubt = resume_task(thread, &self.held, kind, self.spawner);
                        (self.held.get().id, doubt)
                    }
                };
                let relayed =
                    doubt.map(|_| Relay::waker(&mut self.relay, self.held.get(), cx.waker()));
                let detail = Detail {
                    kind,
                    site: Cell::new(None),
                    macro_site,
                };
                let active = Active {
                    outer: thread.waits.active.get(),
                    detail: Some(&detail),
                    held: &self.held,
                    task,
                };
                let leave = active.push(thread);
                let waker = relayed.as_ref().map_or(cx.waker(), Lent::get);
                let (mark, result) = (mark_of(waker), poll(&mut Context::from_waker(waker)));
                match outer {
                    Some(outer) if result.is_pending() => {
                        if let Some(table) = Table::of(thread)
                            && let Some(slot) = active.slot_under(table, outer)
                        {
                            detail.note_spot(kind, table, slot);
                        }
                    }
                    Some(_) => {}
                    None => {
                        let note_spot = |table, slot| detail.note_spot(kind, table, slot);
                        suspend_task(thread, self.held.get(), mark, doubt.unwrap_or(0), note_spot);
                    }
                }
                drop(leave);
                // It holds the task's own waker, which another executor may count on being dropped.
                if doubt.is_none() || !matches!(kind, Kind::Spawned(..)) {
                    self.relay = None;
                }
                if result.is_ready() {
                    self.release();
                }
                result
            },
        )
    }

    /// The ring in which it has the slot of a task, if the thread is unwatched.
    #[inline(always)]
    pub fn unwatched_ring(&self, thread: &Thread) -> Option<Generation> {
        let ring = thread.unwatched_ring()?;
        (self.held.get().slot()?.state.load(Relaxed) != state::BRANCH).then_some(ring)
    }

    /// Its slot in the usual case: the thread is unwatched and runs no other task. `ring` is what
    /// [`unwatched_ring`](Self::unwatched_ring) gave after the last [`poll`](Self::poll). That
    /// saves reading the slot, which is seldom in the cache.
    #[inline(always)]
    pub fn unwatched_slot(
        &self,
        thread: &Thread,
        ring: Option<Generation>,
    ) -> Option<&'static Slot> {
        let is_idle = thread.innermost.get().is_null() & thread.waits.active.get().is_null();
        if !is_idle || Some(thread.unwatched_ring()?) != ring {
            return None;
        }
        self.held.get().last_slot()
    }

    /// Calls `poll` for a task that [`unwatched_slot`](Self::unwatched_slot) has given `slot`.
    /// `poll` also returns whether the thread is still unwatched.
    #[inline(always)]
    pub fn poll_unwatched<T>(
        &mut self,
        thread: &Thread,
        slot: &Slot,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> (Poll<T>, bool),
    ) -> Poll<T> {
        slot.state.store(state::RUNNING, Relaxed);
        slot.waker.store(mark_of(cx.waker()), Relaxed);
        let active = Active {
            outer: std::ptr::null(),
            detail: None,
            held: &self.held,
            task: self.held.get().id,
        };
        let leave = active.push(thread);
        let (result, is_unwatched) = poll(cx);
        drop(leave);
        match is_unwatched {
            true => slot.state.store(state::SUSPENDED, Relaxed),
            false => suspend_watched(self.held.get(), slot),
        }
        if result.is_ready() {
            self.release();
        }
        result
    }

    /// Runs `work` as a task that never suspends.
    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub fn run<T>(mut self, origin: ChainId, work: impl FnOnce() -> T) -> T {
        Thread::with(
            #[inline(always)]
            |thread| {
                let kind = Kind::Traced(origin, 0);
                resume_task(thread, &self.held, kind, self.spawner);
                let active = Active {
                    outer: thread.waits.active.get(),
                    detail: None,
                    held: &self.held,
                    task: self.held.get().id,
                };
                let leave = active.push(thread);
                let result = work();
                drop(leave);
                self.release();
                result
            },
        )
    }

    /// Ends its wait without a poll. Call this before its branches are dropped.
    #[inline]
    pub fn cancel(&mut self) {
        if self.held.get().id != TaskId::NONE {
            Thread::with(|thread| settle(thread, self.held.get()));
        }
    }

    #[inline]
    fn release(&mut self) {
        if self.held.get().id != TaskId::NONE {
            self.relay = None;
            release(self.held.take());
        }
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

/// By this the agent finds a waker in the memory of a task that it is registered with.
#[inline(always)]
fn mark_of(waker: &Waker) -> u64 {
    waker.data() as u64 ^ std::ptr::from_ref(waker.vtable()) as u64
}

#[inline(never)]
fn release(held: Held) {
    Thread::with(|thread| {
        let slot = thread.is_unwatched().then(|| held.slot()).flatten();
        match slot.filter(|slot| slot.state.load(Relaxed) != state::BRANCH) {
            Some(slot) => thread.waits.free_slots.put(held.id, slot),
            None => _ = release_in_full(thread, held),
        }
    });
}

#[inline(never)]
fn release_in_full(thread: &Thread, held: Held) -> Option<()> {
    let table = Table::of(thread)?;
    table.release(held.id, table.own(held)?);
    Some(())
}

#[cfg(feature = "tokio")]
#[inline(never)]
fn claim_queued(origin: ChainId, function: u64, parent: Parent) -> Held {
    let identity = Identity {
        state: state::QUEUED,
        parent,
        origin: u64::from(origin.0) | Slot::OWN_ORIGIN,
        spot: Spot::Function(function).to_word(),
    };
    Thread::with(|thread| Table::of(thread)?.claim(identity)).unwrap_or_default()
}

#[inline(never)]
fn claim(
    table: Table<'_>,
    held: &Cell<Held>,
    kind: Kind,
    state: u64,
    parent: Parent,
) -> Option<&'static Slot> {
    release(held.take());
    let (origin, spot) = match kind {
        Kind::Spawned(origin, function, _) | Kind::Traced(origin, function) => (
            u64::from(origin.0) | Slot::OWN_ORIGIN,
            Spot::Function(function),
        ),
        Kind::Frame(entry, function) => (0, Spot::Label(entry.label(table.ring, function, ""))),
    };
    held.set(table.claim(Identity {
        state,
        parent,
        origin,
        spot: spot.to_word(),
    })?);
    table.own(held.get())
}

/// Spends the time that is due to a task or a branch.
#[inline(never)]
fn settle(thread: &Thread, held: Held) -> Option<()> {
    let table = Table::of(thread)?;
    let (timing, slot) = (table.timing()?, table.own(held)?);
    let time = match slot.state.load(Relaxed) {
        state::BRANCH => timing.take_share(slot, table.slot(TaskId(slot.parent.load(Relaxed)))?),
        was => timing.resume(held.id, slot, was),
    };
    timing.spend(held.id, slot, time);
    Some(())
}

#[inline(always)]
fn resume_branch(thread: &Thread, held: Held, outer: Held) -> Option<()> {
    let table = Table::of(thread)?;
    table.timing()?;
    let slot = table.own(held)?;
    let has_its_share = |parent: &Slot| parent.given.get() == slot.taken.get();
    if is_branch_of(slot, outer) && table.own(outer).is_some_and(has_its_share) {
        return None;
    }
    settle(thread, held)
}

#[inline(always)]
fn is_branch_of(slot: &Slot, parent: Held) -> bool {
    slot.state.load(Relaxed) == state::BRANCH && slot.parent.load(Relaxed) == parent.id.0
}

/// If waits are timed, returns how far the clock may be behind.
#[inline(always)]
fn resume_task(thread: &Thread, held: &Cell<Held>, kind: Kind, spawner: Parent) -> Option<u64> {
    let table = Table::of(thread)?;
    let is_suspended = |slot: &&Slot| slot.state.load(Relaxed) == state::SUSPENDED;
    if let Some(slot) = table.own(held.get()).filter(is_suspended) {
        let timing = table.timing();
        if timing.is_none_or(|timing| timing.is_instant(slot)) {
            slot.state.store(state::RUNNING, Relaxed);
            timing?.take_wake(slot);
            return Some(LONGEST_PERIOD);
        }
    }
    resume_and_record(thread, held, kind, spawner)
}

#[inline(never)]
fn resume_and_record(
    thread: &Thread,
    held: &Cell<Held>,
    kind: Kind,
    spawner: Parent,
) -> Option<u64> {
    let table = Table::of(thread)?;
    let own = table.own(held.get());
    let slot = match own.filter(|slot| slot.state.load(Relaxed) != state::BRANCH) {
        Some(slot) => slot,
        None => claim(table, held, kind, state::RUNNING, spawner)?,
    };
    let was = slot.state.load(Relaxed);
    slot.state.store(state::RUNNING, Relaxed);
    if let (state::QUEUED, Kind::Spawned(.., end)) = (was, kind) {
        slot.end.store(end, Relaxed);
    }
    let (timing, id) = (table.timing()?, held.get().id);
    timing.spend(id, slot, timing.resume(id, slot, was));
    Some(timing.doubt())
}

/// Also ends a task's last poll.
#[inline(always)]
fn suspend_task<'a>(
    thread: &'a Thread,
    held: Held,
    waker: u64,
    doubt: u64,
    note_spot: impl FnOnce(Table<'a>, &'static Slot),
) -> Option<()> {
    let table = Table::of(thread)?;
    let slot = table.own(held)?;
    if (table.timing()).is_some_and(|timing| !timing.is_instant(slot)) {
        time_poll(thread, held.id, slot, doubt);
    }
    note_spot(table, slot);
    slot.waker.store(waker, Relaxed);
    slot.state.store(state::SUSPENDED, Relaxed);
    Some(())
}

/// Ends a poll during which an agent has come.
#[cold]
#[inline(never)]
fn suspend_watched(held: Held, slot: &Slot) {
    Thread::with(|thread| suspend_task(thread, held, slot.waker.load(Relaxed), 0, |_, _| {}));
}

/// Times the poll that ends, and records it if it was long.
#[inline(never)]
fn time_poll(thread: &Thread, task: TaskId, slot: &Slot, doubt: u64) -> Option<()> {
    let timing = Table::of(thread)?.timing()?;
    let length = timing.suspend(slot, doubt)?;
    timing.record_at(
        |stack| timing.ancestry(task, slot, stack),
        |it| Record::Polled(it, length),
    );
    Some(())
}

impl Active<'_> {
    #[inline(always)]
    fn of(thread: &Thread) -> Option<&Active<'_>> {
        // SAFETY: it takes itself off the list before its stack frame ends, and that frame is
        // outside any code that has the thread.
        unsafe { thread.waits.active.get().as_ref() }
    }

    #[inline(always)]
    fn push<'a>(&'a self, thread: &'a Thread) -> Leave<'a> {
        let outer = self.outer;
        thread.waits.active.set(std::ptr::from_ref(self).cast());
        Leave { thread, outer }
    }

    /// Calls `body` if the frame that runs is the one that has `site`.
    #[inline(always)]
    fn at(site: &AwaitSite, body: impl FnOnce(&Detail<'_>)) {
        let has_it = |detail: &&Detail<'_>| matches!(detail.kind, Kind::Frame(entry, _) if entry.function_line == site.function_line);
        Thread::with(|thread| Active::of(thread)?.detail.filter(has_it).map(body));
    }

    /// The running frame is about to suspend at `site`.
    #[inline]
    pub fn note_await(site: &'static AwaitSite, awaited: &'static str) {
        Self::at(site, |frame| frame.site.set(Some((site, awaited))));
    }

    /// The running frame has entered or left the macro at `site`.
    #[inline]
    pub fn note_macro(site: &'static AwaitSite, is_inside: bool) {
        Self::at(site, |frame| {
            frame.macro_site.set(is_inside.then_some(site))
        });
    }

    /// A branch takes a slot only once it suspends, and a new one if it has moved to another parent.
    #[inline(always)]
    fn slot_under(&self, table: Table<'_>, outer: &Active<'_>) -> Option<&'static Slot> {
        let own = table.own(self.held.get());
        (own.filter(|slot| is_branch_of(slot, outer.held.get())))
            .or_else(|| self.attach(table.thread, outer))
    }

    #[inline(never)]
    fn attach(&self, thread: &Thread, outer: &Active<'_>) -> Option<&'static Slot> {
        let table = Table::of(thread)?;
        let parent = outer.own_slot(table)?;
        let (id, branch) = (outer.held.get().id, TaskId::NONE);
        let slot = claim(
            table,
            self.held,
            self.detail?.kind,
            state::BRANCH,
            Parent { id, branch },
        )?;
        parent.branches.fetch_add(1, Relaxed);
        if let Some(timing) = table.timing() {
            // What was given before is not for it.
            timing.take_share(slot, parent);
        }
        Some(slot)
    }

    /// The task that runs, and its branch.
    #[inline(always)]
    fn spawner(thread: &Thread) -> Parent {
        let Some(active) = Active::of(thread) else {
            return Parent::default();
        };
        let branch = match active.held.get().id == active.task {
            true => None,
            false => active.as_spawning_branch(thread),
        };
        Parent {
            id: active.task,
            branch: branch.unwrap_or_default(),
        }
    }

    /// A branch that spawns takes its slot at once: it may be the one that awaits the new task.
    #[inline(never)]
    fn as_spawning_branch(&self, thread: &Thread) -> Option<TaskId> {
        self.own_slot(Table::of(thread)?)?;
        Some(self.held.get().id)
    }

    fn own_slot(&self, table: Table<'_>) -> Option<&'static Slot> {
        if self.held.get().id == self.task {
            return table.slot(self.task);
        }
        // SAFETY: as in `of`.
        self.slot_under(table, unsafe { self.outer.as_ref() }?)
    }
}

impl Detail<'_> {
    /// `kind` is its own, as the compiler knows it.
    #[inline(always)]
    fn note_spot(&self, kind: Kind, table: Table<'_>, slot: &Slot) {
        if let Kind::Frame(entry, function) = kind {
            let elsewhere = (self.macro_site.get().unwrap_or(entry), "");
            let (site, awaited) = self.site.get().unwrap_or(elsewhere);
            let label = site.label(table.ring, function, awaited);
            slot.spot.store(Spot::Label(label).to_word(), Relaxed);
        }
    }
}

/// Takes an active node off the thread's list on every way out, a panic included.
struct Leave<'a> {
    thread: &'a Thread,
    outer: *const Active<'static>,
}

impl Drop for Leave<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.waits.active.set(self.outer);
    }
}
