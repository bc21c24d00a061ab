//! What the SDK writes, read from this process's own ring as an agent would read it.
#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(awaitscope_portable)
))]

use std::fs::{self, File};
use std::future::poll_fn;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use awaitscope_protocol::tasks::{Slot, state};
use awaitscope_protocol::{Geometry, Keywords, Lane, LaneReader, Record, Records, Ring};
use awaitscope_sdk::executor::{Chain, Continuation, Step};
use awaitscope_sdk::traced;

fn ring_file() -> File {
    let paths = fs::read_dir("/proc/self/fd")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let is_ring =
        |target: std::path::PathBuf| target.to_string_lossy().starts_with("/memfd:awaitscope");
    let mut rings = paths.filter(|path| fs::read_link(path).is_ok_and(is_ring));
    File::options()
        .read(true)
        .write(true)
        .open(rings.next().unwrap())
        .unwrap()
}

fn own_ring() -> Ring<'static> {
    let memory = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&ring_file()).unwrap()));
    let base = NonNull::new(memory.as_mut_ptr()).unwrap();
    // SAFETY: the mapping is leaked, and the SDK made it with this geometry.
    unsafe { Ring::from_raw(base, Geometry::DEFAULT) }
}

/// Reads the calling thread's lane. There is one ring, so there is one agent at a time.
struct Agent {
    ring: Ring<'static>,
    lane: Lane<'static>,
    reader: LaneReader,
    bytes: Vec<u8>,
    _alone: MutexGuard<'static, ()>,
}

impl Agent {
    fn new() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let alone = ALONE
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        let ring = own_ring();

        // Only this thread syncs under this lease, which tells its lane.
        let lease = ring.lease(Keywords::DISPATCH);
        run(async {});
        let lane = ring
            .used_lanes()
            .find(|lane| lane.control().synced.load(Relaxed) == lease.0);
        let lane = lane.unwrap();
        ring.end_lease(lease);
        Self {
            ring,
            lane,
            reader: LaneReader::at_head(lane),
            bytes: Vec::new(),
            _alone: alone,
        }
    }

    fn records(&mut self) -> Vec<Record<'_>> {
        self.reader
            .read_until(self.lane, self.lane.head(), &mut self.bytes)
            .unwrap();
        Records::new(&self.bytes).map(Result::unwrap).collect()
    }

    fn story(&mut self) -> String {
        let words = self.records().into_iter().map(|record| match record {
            Record::Reset => "reset".into(),
            Record::Metadata { .. } => "metadata".into(),
            Record::ResumeCallstack(resume) => format!(
                "resume(depth {} slot {} frames {}{})",
                resume.depth,
                resume.slot,
                resume.callstack.len(),
                if resume.cut { " cut" } else { "" }
            ),
            Record::AppendCallstack(more) => format!("append({})", more.len()),
            Record::SuspendContext => "suspend".into(),
            Record::CompleteContext => "complete".into(),
            Record::Unwound { frames } => format!("unwound({frames})"),
            Record::Wrapped { times } => format!("wrapped({times})"),
            other => format!("{other:?}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// Leases, and reads past the sync point.
    fn attached(keywords: Keywords) -> Self {
        let mut agent = Self::new();
        agent.ring.lease(keywords);
        run(async {});
        agent.records();
        agent
    }
}

fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn run(future: impl Future<Output = ()>) {
    assert!(poll_once(pin!(traced(future))).is_ready());
}

type Action<'a> = Option<&'a dyn Fn() -> u32>;

/// A chain of `length` continuations. Number `at` calls `action` and throws past as many as it returns.
fn chain<'a>(length: usize, at: usize, action: &'a dyn Fn() -> u32) -> Continuation<Action<'a>> {
    fn step<'a>(action: &Action<'a>) -> Step<Action<'a>> {
        Step::Throw {
            skipped: action.map_or(0, |action| action()),
        }
    }
    let link = |caller, index| {
        Some(Continuation::new(
            step,
            0,
            (index == at).then_some(action),
            caller,
        ))
    };
    (0..length).rev().fold(None, link).unwrap()
}

const TASK: &str = "resume(depth 0 slot 0 frames 0)";

#[test]
fn nothing_is_written_without_an_agent() {
    let mut agent = Agent::new();
    run(async { run(async {}) });
    assert_eq!(agent.story(), "");
}

#[test]
fn a_panic_pops_every_dispatcher_that_it_passes() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        run(async { run(async { panic!("expected") }) })
    }));
    assert!(panicked.is_err());
    run(async {});
    let inner = "resume(depth 1 slot 0 frames 0)";
    assert_eq!(
        agent.story(),
        format!("{TASK} {inner} complete complete {TASK} complete")
    );
}

#[test]
fn a_cancelled_task_is_dropped_inside_its_context() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    let mut task = Box::pin(traced(std::future::pending::<()>()));
    assert!(poll_once(task.as_mut()).is_pending());
    drop(task);
    assert_eq!(agent.story(), format!("{TASK} suspend {TASK} complete"));
}

#[test]
fn a_late_attach_describes_the_active_dispatchers_outermost_first() {
    let mut agent = Agent::new();
    let ring = agent.ring;
    run(async {
        let attach = || {
            ring.lease(Keywords::DISPATCH);
            0
        };
        Chain::new().resume(&chain(40, 29, &attach));
    });
    // The first record after the attach is that of the wrap.
    let inner = "resume(depth 1 slot 31 frames 9) wrapped(1)";
    assert_eq!(
        agent.story(),
        format!("reset metadata {TASK} {inner} complete complete")
    );
}

#[test]
fn a_chain_writes_one_record_for_each_32_continuations() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    Chain::new().resume(&chain(300, 40, &|| 200));
    assert_eq!(
        agent.story(),
        "resume(depth 0 slot 0 frames 255) append(45) wrapped(1) unwound(200) wrapped(6) \
         wrapped(1) wrapped(1) complete"
    );
}

#[test]
fn a_chain_too_long_to_describe_is_described_again_as_it_shrinks() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    Chain::new().resume(&chain(200_000, 0, &|| 199_996));
    assert_eq!(
        agent.story(),
        "resume(depth 0 slot 0 frames 255 cut) append(255) append(255) append(255) append(4) \
         unwound(199996) wrapped(6249) reset metadata resume(depth 0 slot 29 frames 3) complete"
    );
}

#[test]
fn a_full_lane_drops_and_counts_and_then_syncs() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    let dropped_before = agent.lane.control().dropped.load(Relaxed);
    for _ in 0..100_000 {
        agent.ring.header().heartbeat.fetch_add(1, Relaxed);
        run(async {});
    }
    let dropped = agent.lane.control().dropped.load(Relaxed) - dropped_before;
    assert!(dropped > 0);
    assert_eq!(agent.records().len() as u64 + dropped, 200_000);
    run(async {});
    assert_eq!(agent.story(), format!("reset metadata {TASK} complete"));
}

#[test]
fn the_app_ends_the_lease_of_a_dead_agent() {
    let agent = Agent::attached(Keywords::DISPATCH);
    let poll_often = || (0..100).for_each(|_| run(async {}));
    poll_often();
    std::thread::sleep(Duration::from_millis(3100));
    poll_often();
    assert_eq!(agent.ring.header().control.load(Relaxed), 0);
}

#[test]
fn a_lease_for_spawn_stacks_gets_no_records_and_ends_with_its_agent() {
    let mut agent = Agent::attached(Keywords::SPAWN_STACKS);
    let spawn_often = || (0..100).for_each(|_| run(async {}));
    spawn_often();
    assert_ne!(agent.ring.header().control.load(Relaxed), 0);
    std::thread::sleep(Duration::from_millis(3100));
    spawn_often();
    assert_eq!(agent.ring.header().control.load(Relaxed), 0);
    assert_eq!(agent.story(), "");
}

#[test]
fn lifecycle_records_name_contexts_and_their_parents() {
    let mut agent = Agent::attached(Keywords::DISPATCH | Keywords::LIFECYCLE | Keywords::TIME);
    fn suspend(_: &()) -> Step<()> {
        Step::Suspend(Continuation::new(suspend, 7, (), None))
    }
    run(async {
        assert!(
            Chain::new()
                .resume(&Continuation::new(suspend, 0, (), None))
                .is_some()
        )
    });

    let (times, records): (Vec<_>, Vec<_>) = agent
        .records()
        .into_iter()
        .partition(|record| matches!(record, Record::Time { .. }));
    assert_eq!(times.len(), 6);
    let [
        Record::CreateContext {
            id: task,
            parent: 0,
        },
        Record::CreateCallstack { origin },
        Record::ResumeContext { id: resumed_task },
        Record::ResumeCallstack(resume),
        Record::CreateContext { id: chain, parent },
        Record::CreateCallstack { .. },
        Record::ResumeContext { id: resumed_chain },
        Record::ResumeCallstack(_),
        Record::SuspendCallstack(waiting),
        Record::SuspendContext,
        Record::CompleteContext,
    ] = records[..]
    else {
        panic!("{records:?}");
    };
    assert_eq!(
        (resumed_task, parent, resumed_chain, resume.origin),
        (task, task, chain, origin)
    );
    assert_ne!(task, chain);
    assert_eq!(
        waiting
            .frames()
            .map(|frame| frame.state)
            .collect::<Vec<_>>(),
        [7]
    );
}

#[test]
fn a_child_that_skips_the_handlers_of_fork_writes_nothing() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    let (mut child, mut status) = (-1, -1);
    run(async {
        // SAFETY: as `fork`; the child neither allocates nor takes a lock.
        child = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32 };
    });
    // SAFETY: plain system calls.
    unsafe {
        if child == 0 {
            run(async {});
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!((status, agent.story()), (0, format!("{TASK} complete")));
}

#[test]
fn the_child_of_a_fork_writes_to_a_ring_of_its_own() {
    let mut agent = Agent::attached(Keywords::DISPATCH);
    let parents_ring = ring_file().metadata().unwrap().ino();
    let mut status = -1;
    // SAFETY: the child allocates, which glibc allows after a fork, and leaves through `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            run(async {});
            libc::_exit((ring_file().metadata().unwrap().ino() == parents_ring).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!((status, agent.story().as_str()), (0, ""));
}

/// A task that has been polled once. Each later poll, which no agent watches, calls `later`.
fn suspended<'a>(
    ring: Ring<'static>,
    mut later: impl FnMut(&Slot) -> Poll<()> + 'a,
) -> (Pin<Box<dyn Future<Output = ()> + 'a>>, &'static Slot) {
    let mut own = None;
    let mut task = Box::pin(traced(poll_fn(move |_| match own {
        Some(slot) => later(slot),
        None => {
            own = Some(only_task(ring));
            Poll::Pending
        }
    })));
    assert!(poll_once(task.as_mut()).is_pending());
    (task, only_task(ring))
}

fn live_tasks(ring: Ring<'static>) -> Vec<&'static Slot> {
    let slots = ring.tasks().first(ring.header().slots_used.load(Relaxed));
    Vec::from_iter(slots.iter().filter(|slot| slot.id.load(Relaxed) != 0))
}

fn only_task(ring: Ring<'static>) -> &'static Slot {
    let [slot] = live_tasks(ring)[..] else {
        panic!("not one task");
    };
    slot
}

#[test]
fn an_unwatched_poll_keeps_its_slot_true() {
    let agent = Agent::new();
    let mut results = [Poll::Pending, Poll::Ready(())].into_iter();
    let (mut task, slot) = suspended(agent.ring, |slot| {
        assert_eq!(slot.state.load(Relaxed), state::RUNNING);
        results.next().unwrap()
    });
    assert!(poll_once(task.as_mut()).is_pending());
    assert_eq!(slot.state.load(Relaxed), state::SUSPENDED);
    assert!(poll_once(task.as_mut()).is_ready());
    assert_eq!(slot.id.load(Relaxed), 0);
}

#[test]
fn an_agent_that_comes_during_an_unwatched_poll_is_told_of_its_end() {
    let mut agent = Agent::new();
    let ring = agent.ring;
    let (mut task, slot) = suspended(ring, |_| {
        ring.lease(Keywords::DISPATCH);
        Poll::Pending
    });
    assert!(poll_once(task.as_mut()).is_pending());
    assert_eq!(agent.story(), format!("reset metadata {TASK} suspend"));
    assert_eq!(slot.state.load(Relaxed), state::SUSPENDED);
}

#[test]
fn a_panic_in_an_unwatched_poll_ends_its_task() {
    let mut agent = Agent::new();
    let (mut task, slot) = suspended(agent.ring, |_| panic!("expected"));
    assert!(catch_unwind(AssertUnwindSafe(|| poll_once(task.as_mut()))).is_err());
    agent.ring.lease(Keywords::DISPATCH);
    drop(task);
    assert_eq!(slot.id.load(Relaxed), 0);
    run(async {});
    assert_eq!(agent.story(), format!("reset metadata {TASK} complete"));
}

/// Runs `check` in the child that `fork` makes, and asserts that it holds there.
fn assert_in_child(fork: impl FnOnce() -> i32, check: impl FnOnce() -> bool) {
    let (child, mut status) = (fork(), -1);
    // SAFETY: plain system calls.
    unsafe {
        if child == 0 {
            libc::_exit((!check()).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn a_child_polls_an_inherited_task_without_its_parents_slot() {
    let agent = Agent::new();
    let (mut task, slot) = suspended(agent.ring, |_| Poll::Pending);
    let mark = 7;
    slot.waker.store(mark, Relaxed);
    assert_in_child(
        // SAFETY: as `fork`; the child neither allocates nor takes a lock.
        || unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32 },
        || poll_once(task.as_mut()).is_pending(),
    );
    assert_in_child(
        // SAFETY: the child allocates, which glibc allows after a fork.
        || unsafe { libc::fork() },
        || poll_once(task.as_mut()).is_pending() && live_tasks(own_ring()).len() == 1,
    );
    assert_eq!(slot.waker.load(Relaxed), mark);
}
