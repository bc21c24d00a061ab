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
use crate::thread::Thread;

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
    thread: &'a Thread,
    held: &'a Cell<Held>,
    task: TaskId,
    kind: Kind,
    /// Where a frame has suspended in this poll, and on what type.
    site: Cell<Option<(&'static AwaitSite, &'static str)>>,
    /// The line of the `join!` or `select!` that it is in.
    macro_site: &'a Cell<Option<&'static AwaitSite>>,
}

impl Node {
    /// For a future that the running task, if there is one, has just made.
    pub fn new() -> Self {
        Self {
            held: Cell::default(),
            spawner: Thread::with(|thread| Active::of(thread).map(Active::as_spawner))
                .unwrap_or_default(),
            relay: None,
        }
    }

    /// For a task that is about to be queued.
    #[cfg(feature = "tokio")]
    pub fn queued(origin: ChainId, function: u64) -> Self {
        let node = Self::new();
        Thread::with(|thread| {
            let kind = Kind::Traced(origin, function);
            claim(
                Table::of(thread)?,
                &node.held,
                kind,
                state::QUEUED,
                node.spawner,
            )
        });
        node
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
                let active = Active {
                    outer: thread.waits.active.get(),
                    thread,
                    held: &self.held,
                    task,
                    kind,
                    site: Cell::new(None),
                    macro_site,
                };
                thread.waits.active.set((&raw const active).cast());
                let waker = relayed.as_ref().map_or(cx.waker(), Lent::get);
                let (mark, result) = (mark_of(waker), poll(&mut Context::from_waker(waker)));
                match outer {
                    Some(outer) if result.is_pending() => active.suspend_branch(kind, outer),
                    Some(_) => {}
                    None => active.suspend_task(kind, mark, doubt.unwrap_or(0)),
                }
                drop(active);
                // It holds the task's own waker, which another executor may count on being dropped.
                if doubt.is_none() || !matches!(kind, Kind::Spawned(..)) {
                    self.relay = None;
                }
                if result.is_ready() {
                    self.release(thread);
                }
                result
            },
        )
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
                    thread,
                    held: &self.held,
                    task: self.held.get().id,
                    kind,
                    site: Cell::new(None),
                    macro_site: &Cell::new(None),
                };
                thread.waits.active.set((&raw const active).cast());
                let result = work();
                drop(active);
                self.release(thread);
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
    fn release(&mut self, thread: &Thread) {
        if self.held.get().id != TaskId::NONE {
            self.relay = None;
            release(thread, self.held.take());
        }
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        Thread::with(|thread| self.release(thread));
    }
}

/// By this the agent finds a waker in the memory of a task that it is registered with.
#[inline(always)]
fn mark_of(waker: &Waker) -> u64 {
    waker.data() as u64 ^ std::ptr::from_ref(waker.vtable()) as u64
}

#[inline(never)]
fn release(thread: &Thread, held: Held) -> Option<()> {
    let table = Table::of(thread)?;
    table.release(held.id, table.own(held)?);
    Some(())
}

#[inline(never)]
fn claim(
    table: Table<'_>,
    held: &Cell<Held>,
    kind: Kind,
    state: u64,
    parent: Parent,
) -> Option<&'static Slot> {
    release(table.thread, held.take());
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

    /// Calls `body` if the frame that runs is the one that has `site`.
    #[inline(always)]
    fn at(site: &AwaitSite, body: impl FnOnce(&Active<'_>)) {
        let has_it = |active: &&Active<'_>| matches!(active.kind, Kind::Frame(entry, _) if entry.function_line == site.function_line);
        Thread::with(|thread| Active::of(thread).filter(has_it).map(body));
    }

    /// The running frame is about to suspend at `site`.
    #[inline]
    pub fn note_await(site: &'static AwaitSite, awaited: &'static str) {
        Self::at(site, |active| active.site.set(Some((site, awaited))));
    }

    /// The running frame has entered or left the macro at `site`.
    #[inline]
    pub fn note_macro(site: &'static AwaitSite, is_inside: bool) {
        Self::at(site, |active| {
            active.macro_site.set(is_inside.then_some(site))
        });
    }

    #[inline(always)]
    fn note_spot(&self, kind: Kind, table: Table<'_>, slot: &Slot) {
        if let Kind::Frame(entry, function) = kind {
            let elsewhere = (self.macro_site.get().unwrap_or(entry), "");
            let (site, awaited) = self.site.get().unwrap_or(elsewhere);
            let label = site.label(table.ring, function, awaited);
            slot.spot.store(Spot::Label(label).to_word(), Relaxed);
        }
    }

    /// Also ends a task's last poll. `kind` is its own, as the compiler knows it.
    #[inline(always)]
    fn suspend_task(&self, kind: Kind, waker: u64, doubt: u64) {
        let Some(table) = Table::of(self.thread) else {
            return;
        };
        let Some(slot) = table.own(self.held.get()) else {
            return;
        };
        if table
            .timing()
            .is_some_and(|timing| !timing.is_instant(slot))
        {
            time_poll(self.thread, self.task, slot, doubt);
        }
        self.note_spot(kind, table, slot);
        slot.waker.store(waker, Relaxed);
        slot.state.store(state::SUSPENDED, Relaxed);
    }

    #[inline(always)]
    fn suspend_branch(&self, kind: Kind, outer: &Active<'_>) {
        let Some(table) = Table::of(self.thread) else {
            return;
        };
        if let Some(slot) = self.slot_under(table, outer) {
            self.note_spot(kind, table, slot);
        }
    }

    /// A branch takes a slot only once it suspends, and a new one if it has moved to another parent.
    #[inline(always)]
    fn slot_under(&self, table: Table<'_>, outer: &Active<'_>) -> Option<&'static Slot> {
        let own = table.own(self.held.get());
        (own.filter(|slot| is_branch_of(slot, outer.held.get()))).or_else(|| self.attach(outer))
    }

    #[inline(never)]
    fn attach(&self, outer: &Active<'_>) -> Option<&'static Slot> {
        let table = Table::of(self.thread)?;
        let parent = outer.own_slot(table)?;
        let (id, branch) = (outer.held.get().id, TaskId::NONE);
        let slot = claim(
            table,
            self.held,
            self.kind,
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

    /// A branch that spawns takes its slot at once: it may be the one that awaits the new task.
    fn as_spawner(&self) -> Parent {
        let has_slot = Table::of(self.thread)
            .and_then(|table| self.own_slot(table))
            .is_some();
        let branch = Some(self.held.get().id).filter(|&id| has_slot && id != self.task);
        Parent {
            id: self.task,
            branch: branch.unwrap_or_default(),
        }
    }

    fn own_slot(&self, table: Table<'_>) -> Option<&'static Slot> {
        if self.held.get().id == self.task {
            return table.slot(self.task);
        }
        // SAFETY: as in `of`.
        self.slot_under(table, unsafe { self.outer.as_ref() }?)
    }
}

impl Drop for Active<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.waits.active.set(self.outer);
    }
}
