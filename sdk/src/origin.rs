//! Finds out who is spawning.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use awaitscope_protocol::{ChainFlags, ChainId, Control, Keywords, MAX_CHAIN_FRAMES, Ring};

use crate::dispatch::Dispatcher;
use crate::intern::INTERNER;
use crate::platform::{self, Site};
use crate::thread::Thread;

/// The frames of one spawner, leaf first.
pub(crate) type Addresses = ArrayVec<u64, 512>;

/// How far a walk got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(awaitscope_portable)
    )),
    expect(dead_code, reason = "nothing is walked")
)]
pub(crate) enum Reach {
    /// To the start of the running task, or of the thread.
    Whole,
    Part,
    /// To the start of a task that another copy of the SDK runs.
    OtherRing,
}

/// The first spawns walk their stacks even with no agent: they start the tasks that live longest,
/// and no agent can ask in time.
static START_UP_WALKS: AtomicU32 = AtomicU32::new(1024);

/// What [`capture`] gives in the usual case: there is no agent, and the site has spawned before.
#[inline(always)]
pub(crate) fn known(thread: &Thread, site: &Site) -> Option<ChainId> {
    if !thread.has_no_agent() || START_UP_WALKS.load(Relaxed) != 0 {
        return None;
    }
    let parent = thread.innermost(|running| match running {
        Some(dispatcher) => dispatcher.current().is_none().then(|| dispatcher.origin()),
        None => Some(ChainId::NONE),
    })?;
    INTERNER.glance(platform::ring()?, parent, partial(true), &[site.address()])
}

/// The chain that a task spawned at `site` continues into.
pub(crate) fn capture(thread: &Thread, site: &Site) -> ChainId {
    let Some(ring) = platform::ring() else {
        return ChainId::NONE;
    };
    let parent = thread.innermost(|running| running.map_or(ChainId::NONE, |d| callers_of(ring, d)));
    if wants_stack(thread, ring) {
        return walk(ring, parent, site);
    }
    INTERNER.intern(ring, parent, partial(true), &[site.address()])
}

fn wants_stack(thread: &Thread, ring: Ring<'_>) -> bool {
    let control = Control(ring.header().control.load(Relaxed));
    if control.keywords().contains(Keywords::SPAWN_STACKS) {
        thread.watch_lease(ring, control);
        return true;
    }
    START_UP_WALKS
        .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        .is_ok()
}

#[inline(never)]
fn walk(ring: Ring<'_>, parent: ChainId, site: &Site) -> ChainId {
    let mut addresses = Addresses::new();
    let reach = site.walk(&mut addresses);
    // Our own dispatcher, further out, only happens to run the other one.
    let parent = match reach {
        Reach::OtherRing => ChainId::NONE,
        Reach::Whole | Reach::Part => parent,
    };
    INTERNER.intern(ring, parent, partial(reach != Reach::Whole), &addresses)
}

/// What stands above the physical frames that `dispatcher` runs.
fn callers_of(ring: Ring<'_>, dispatcher: &Dispatcher<'_>) -> ChainId {
    if dispatcher.frames().nth(1).is_none() {
        return dispatcher.origin();
    }
    let mut waiting = dispatcher.frames().skip(1).map(|frame| frame.address);
    let addresses: Vec<u64> = waiting.by_ref().take(MAX_CHAIN_FRAMES).collect();
    let cut = waiting.next().is_some();
    INTERNER.intern(ring, dispatcher.origin(), partial(cut), &addresses)
}

fn partial(partial: bool) -> ChainFlags {
    ChainFlags {
        partial,
        respawned: false,
    }
}
