//! Bytes to records. The bytes come from the app, so any of them may be wrong.

use std::fmt;

use crate::record::{CUT_BIT, tag};
use crate::varint::{take, take_byte, take_u32};
use crate::{
    Callstack, ChainId, Keywords, OffTime, Record, Resume, Stretch, TRAMPOLINES, Taker, TaskId,
};

/// The bytes are not a record. Nothing after them can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("malformed async record")
    }
}

impl std::error::Error for Malformed {}

/// Iterates over encoded records. It skips unknown kinds and extra payload, and ends after an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    bytes: &'a [u8],
}

impl<'a> Records<'a> {
    /// `bytes` must start at a record.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    /// How many bytes come after the last record that was taken.
    pub fn unread_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Gives each record to `visit`. It is quicker than iterating: the records of a poll reach
    /// `visit` as variants that the compiler knows, and so stay in registers.
    #[inline(always)]
    pub fn visit(mut self, mut visit: impl FnMut(&Record<'a>)) -> Result<(), Malformed> {
        while !self.bytes.is_empty() {
            match self.take_framed()? {
                (tag::SUSPEND_CONTEXT, _) => visit(&Record::SuspendContext),
                (tag::RESUME_TASK, mut payload) => {
                    visit(&Record::ResumeCallstack(resume_of_task(&mut payload)?));
                }
                (tag, payload) => {
                    if let Some(record) = &parse(tag, payload)? {
                        visit(record);
                    }
                }
            }
        }
        Ok(())
    }

    /// The next record's tag and payload.
    #[inline(always)]
    fn take_framed(&mut self) -> Result<(u8, &'a [u8]), Malformed> {
        let tag = take_byte(&mut self.bytes)?;
        if tag == 0 {
            return Err(Malformed);
        }
        let mut length = 0;
        for byte in 0..tag::length_width(tag) {
            length |= usize::from(take_byte(&mut self.bytes)?) << (8 * byte);
        }
        let (payload, rest) = self.bytes.split_at_checked(length).ok_or(Malformed)?;
        self.bytes = rest;
        Ok((tag, payload))
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while !self.bytes.is_empty() {
            match (self.take_framed()).and_then(|(tag, payload)| parse(tag, payload)) {
                Ok(Some(record)) => return Some(Ok(record)),
                Ok(None) => {}
                Err(error) => {
                    self.bytes = &[];
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

#[inline]
fn parse(tag: u8, mut payload: &[u8]) -> Result<Option<Record<'_>>, Malformed> {
    let bytes = &mut payload;
    Ok(Some(match tag {
        tag::RESET => Record::Reset,
        tag::SUSPEND_CONTEXT => Record::SuspendContext,
        tag::COMPLETE_CONTEXT => Record::CompleteContext,
        tag::METADATA => Record::Metadata {
            thread: take_u32(bytes)?,
            keywords: Keywords::from_bits(take(bytes)? as u16),
        },
        tag::TIME => Record::Time {
            nanoseconds: take(bytes)?,
        },
        tag::CREATE_CONTEXT => Record::CreateContext {
            id: take(bytes)?,
            parent: take(bytes)?,
        },
        tag::CREATE_CALLSTACK => Record::CreateCallstack {
            origin: ChainId(take_u32(bytes)?),
        },
        tag::RESUME_CONTEXT => Record::ResumeContext { id: take(bytes)? },
        tag::UNWOUND => Record::Unwound {
            frames: take_u32(bytes)?,
        },
        tag::WRAPPED => Record::Wrapped {
            times: take_u32(bytes)?,
        },
        tag::RESUME_TASK => Record::ResumeCallstack(resume_of_task(bytes)?),
        tag::RESUME_CALLSTACK => {
            let (task, slot) = (resume_of_task(bytes)?, take_byte(bytes)?);
            if usize::from(slot & !CUT_BIT) >= TRAMPOLINES {
                return Err(Malformed);
            }
            Record::ResumeCallstack(Resume {
                slot: slot & !CUT_BIT,
                cut: slot & CUT_BIT != 0,
                callstack: Callstack::decode(payload)?,
                ..task
            })
        }
        tag::APPEND_CALLSTACK => Record::AppendCallstack(Callstack::decode(payload)?),
        tag::SUSPEND_CALLSTACK => Record::SuspendCallstack(Callstack::decode(payload)?),
        tag::CALLED => Record::Called {
            slot: take_byte(bytes)?,
            callstack: Callstack::decode(payload)?,
        },
        tag::WAITED => {
            let (waiting, runnable) = (take(bytes)?, take(bytes)?);
            Record::Waited(stretch(payload)?, OffTime { waiting, runnable })
        }
        tag::SHARED => {
            let (waiting, runnable, branch) = (take(bytes)?, take(bytes)?, TaskId(take(bytes)?));
            let (since, suspended, by_child) = (take(bytes)?, take(bytes)?, take(bytes)? != 0);
            let stretch = stretch(payload)?;
            let taker = Taker {
                branch,
                since: stretch.end.wrapping_sub(since),
                suspended: stretch.end.wrapping_sub(suspended),
                by_child,
            };
            Record::Shared(stretch, OffTime { waiting, runnable }, taker)
        }
        tag::POLLED => {
            let time = take(bytes)?;
            Record::Polled(stretch(payload)?, time)
        }
        tag::AWAITED_CHILD => {
            let (task, (from, to)) = (TaskId(take(bytes)?), interval(bytes)?);
            Record::AwaitedChild { task, from, to }
        }
        tag::ENDED => {
            let (task, spawner) = (TaskId(take(bytes)?), TaskId(take(bytes)?));
            let (from, to) = interval(bytes)?;
            Record::Ended {
                task,
                spawner,
                branch: TaskId(take(bytes)?),
                from,
                to,
            }
        }
        _ => return Ok(None),
    }))
}

#[inline(always)]
fn resume_of_task<'a>(bytes: &mut &[u8]) -> Result<Resume<'a>, Malformed> {
    Ok(Resume {
        depth: take_u32(bytes)?,
        origin: ChainId(take_u32(bytes)?),
        slot: 0,
        cut: false,
        callstack: Callstack::EMPTY,
    })
}

#[inline]
fn interval(bytes: &mut &[u8]) -> Result<(u64, u64), Malformed> {
    let to = take(bytes)?;
    Ok((to.checked_sub(take(bytes)?).ok_or(Malformed)?, to))
}

#[inline]
fn stretch(mut payload: &[u8]) -> Result<Stretch<'_>, Malformed> {
    let bytes = &mut payload;
    Ok(Stretch {
        task: TaskId(take(bytes)?),
        end: take(bytes)?,
        origin: ChainId(take_u32(bytes)?),
        cut: take(bytes)? != 0,
        callstack: Callstack::decode(payload)?,
    })
}
