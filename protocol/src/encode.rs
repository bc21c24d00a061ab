//! Records to bytes.

use crate::record::{CUT_BIT, tag};
use crate::{Record, Resume, Stretch, varint};

/// Where encoded bytes go.
pub trait Sink {
    /// Appends a byte.
    fn put(&mut self, byte: u8);
    /// Where the next byte goes.
    fn position(&self) -> u64;
    /// Replaces a byte that was put before.
    fn patch(&mut self, position: u64, byte: u8);
}

impl Sink for Vec<u8> {
    fn put(&mut self, byte: u8) {
        self.push(byte);
    }

    fn position(&self) -> u64 {
        self.len() as u64
    }

    fn patch(&mut self, position: u64, byte: u8) {
        self[position as usize] = byte;
    }
}

impl Record<'_> {
    /// Appends the record to `sink`.
    // Always inlined: callers pass a known variant, so all other arms fall away.
    #[inline(always)]
    pub fn encode<S: Sink>(&self, sink: &mut S) {
        match *self {
            Self::Reset => sink.put(tag::RESET),
            Self::SuspendContext => sink.put(tag::SUSPEND_CONTEXT),
            Self::CompleteContext => sink.put(tag::COMPLETE_CONTEXT),
            Self::Metadata { thread, keywords } => {
                numbers(sink, tag::METADATA, [thread.into(), keywords.bits().into()]);
            }
            Self::Time { nanoseconds } => numbers(sink, tag::TIME, [nanoseconds]),
            Self::CreateContext { id, parent } => numbers(sink, tag::CREATE_CONTEXT, [id, parent]),
            Self::CreateCallstack { origin } => {
                numbers(sink, tag::CREATE_CALLSTACK, [origin.0.into()]);
            }
            Self::ResumeContext { id } => numbers(sink, tag::RESUME_CONTEXT, [id]),
            Self::Unwound { frames } => numbers(sink, tag::UNWOUND, [frames.into()]),
            Self::Wrapped { times } => numbers(sink, tag::WRAPPED, [times.into()]),
            Self::ResumeCallstack(resume) => encode_resume(sink, &resume),
            Self::AppendCallstack(callstack) => {
                framed(sink, tag::APPEND_CALLSTACK, |sink| callstack.encode(sink));
            }
            Self::SuspendCallstack(callstack) => {
                framed(sink, tag::SUSPEND_CALLSTACK, |sink| callstack.encode(sink));
            }
            Self::Called { slot, callstack } => framed(sink, tag::CALLED, |sink| {
                sink.put(slot);
                callstack.encode(sink);
            }),
            Self::Waited(stretch, time) => {
                encode_stretch(sink, tag::WAITED, &[time.waiting, time.runnable], &stretch);
            }
            Self::Shared(stretch, time, taker) => {
                let head = [
                    time.waiting,
                    time.runnable,
                    taker.branch.0,
                    stretch.end.wrapping_sub(taker.since),
                    stretch.end.wrapping_sub(taker.suspended),
                    taker.by_child.into(),
                ];
                encode_stretch(sink, tag::SHARED, &head, &stretch);
            }
            Self::Polled(stretch, time) => encode_stretch(sink, tag::POLLED, &[time], &stretch),
            Self::AwaitedChild { task, from, to } => {
                numbers(
                    sink,
                    tag::AWAITED_CHILD,
                    [task.0, to, to.wrapping_sub(from)],
                );
            }
            Self::Ended {
                task,
                spawner,
                branch,
                from,
                to,
            } => {
                numbers(
                    sink,
                    tag::ENDED,
                    [task.0, spawner.0, to, to.wrapping_sub(from), branch.0],
                );
            }
        }
    }
}

#[inline(always)]
fn encode_resume(sink: &mut impl Sink, resume: &Resume<'_>) {
    let (depth, origin) = (resume.depth.into(), resume.origin.0.into());
    if resume.callstack.is_empty() && resume.slot == 0 && !resume.cut {
        return numbers(sink, tag::RESUME_TASK, [depth, origin]);
    }
    framed(sink, tag::RESUME_CALLSTACK, |sink| {
        varint::put(sink, depth);
        varint::put(sink, origin);
        sink.put(resume.slot | if resume.cut { CUT_BIT } else { 0 });
        resume.callstack.encode(sink);
    });
}

fn encode_stretch(sink: &mut impl Sink, tag: u8, times: &[u64], stretch: &Stretch<'_>) {
    framed(sink, tag, |sink| {
        let head = [
            stretch.task.0,
            stretch.end,
            stretch.origin.0.into(),
            stretch.cut.into(),
        ];
        for &value in times.iter().chain(&head) {
            varint::put(sink, value);
        }
        stretch.callstack.encode(sink);
    });
}

#[inline(always)]
fn numbers<const N: usize>(sink: &mut impl Sink, tag: u8, values: [u64; N]) {
    framed(sink, tag, |sink| {
        for value in values {
            varint::put(sink, value);
        }
    });
}

#[inline(always)]
fn framed<S: Sink>(sink: &mut S, tag: u8, payload: impl FnOnce(&mut S)) {
    let width = tag::length_width(tag) as u64;
    sink.put(tag);
    let length_at = sink.position();
    for _ in 0..width {
        sink.put(0);
    }
    payload(sink);
    let length = sink.position() - length_at - width;
    for byte in 0..width {
        sink.patch(length_at + byte, (length >> (8 * byte)) as u8);
    }
}
