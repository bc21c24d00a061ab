//! Describes dispatchers in records.

use arrayvec::ArrayVec;
use awaitscope_protocol::{
    Batch, Callstack, Frame, Keywords, MAX_CHAIN_FRAMES, MAX_RECORD_FRAMES, Record, Resume,
};

use crate::dispatch::Dispatcher;
use crate::platform;

type Chunk = ArrayVec<Frame, MAX_RECORD_FRAMES>;

/// A reset, then every dispatcher of the thread, outermost first.
pub fn push_sync_point(
    batch: &mut Batch<'_>,
    keywords: Keywords,
    thread: u32,
    innermost: Option<&Dispatcher<'_>>,
) {
    batch.push(&Record::Reset);
    batch.push(&Record::Metadata { thread, keywords });
    let active: Vec<_> = std::iter::successors(innermost, |inner| inner.outer()).collect();
    // One reading for all, so that at no time only some of them seem active.
    let time = keywords.contains(Keywords::TIME).then(now);
    for dispatcher in active.into_iter().rev() {
        if let Some(time) = &time {
            batch.push(time);
        }
        push_dispatcher(batch, keywords, dispatcher);
    }
}

#[inline(always)]
fn now() -> Record<'static> {
    let nanoseconds = platform::monotonic_nanoseconds();
    Record::Time { nanoseconds }
}

#[inline(always)]
pub fn push_time(batch: &mut Batch<'_>, keywords: Keywords) {
    if keywords.contains(Keywords::TIME) {
        batch.push(&now());
    }
}

/// The continuation that has run through `slot` now waits for `callee`.
#[cfg(feature = "c")]
pub fn push_call(batch: &mut Batch<'_>, slot: u8, callee: &crate::dispatch::Node) {
    let frames: ArrayVec<_, 2> = crate::dispatch::Node::frames(Some(callee))
        .take(2)
        .collect();
    let callstack = Callstack::new(&frames);
    batch.push(&now());
    batch.push(&Record::Called { slot, callstack });
}

#[inline(always)]
pub fn push_resume(batch: &mut Batch<'_>, keywords: Keywords, dispatcher: &Dispatcher<'_>) {
    push_time(batch, keywords);
    push_dispatcher(batch, keywords, dispatcher);
}

#[inline(always)]
fn push_dispatcher(batch: &mut Batch<'_>, keywords: Keywords, dispatcher: &Dispatcher<'_>) {
    if keywords.contains(Keywords::LIFECYCLE) {
        let id = dispatcher.id();
        batch.push(&Record::ResumeContext { id });
    }
    let resume = Resume {
        depth: dispatcher.depth(),
        origin: dispatcher.origin(),
        slot: dispatcher.slot(),
        cut: false,
        callstack: Callstack::EMPTY,
    };
    if dispatcher.current().is_none() {
        batch.push(&Record::ResumeCallstack(resume));
    } else {
        push_chain(batch, resume, dispatcher);
    }
}

#[inline(never)]
fn push_chain(batch: &mut Batch<'_>, resume: Resume<'_>, dispatcher: &Dispatcher<'_>) {
    let cut = dispatcher.frames().nth(MAX_CHAIN_FRAMES).is_some();
    dispatcher.set_cut(cut);
    let mut frames = dispatcher.frames().take(MAX_CHAIN_FRAMES).peekable();
    let first: Chunk = frames.by_ref().take(MAX_RECORD_FRAMES).collect();
    batch.push(&Record::ResumeCallstack(Resume {
        cut,
        callstack: Callstack::new(&first),
        ..resume
    }));
    while frames.peek().is_some() {
        let more: Chunk = frames.by_ref().take(MAX_RECORD_FRAMES).collect();
        batch.push(&Record::AppendCallstack(Callstack::new(&more)));
    }
}

pub fn push_suspend_callstack(batch: &mut Batch<'_>, frames: impl Iterator<Item = Frame>) {
    let frames: Chunk = frames.take(MAX_RECORD_FRAMES).collect();
    batch.push(&Record::SuspendCallstack(Callstack::new(&frames)));
}
