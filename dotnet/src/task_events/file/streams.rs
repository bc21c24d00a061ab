//! Finds the task events among the streams of a process.

use std::ops::Range;

use crate::code::CodeMap;
use crate::nettrace::{Item, Reader};
use crate::task_events::event::{self, What};
use crate::task_events::{Session, TaskWaits};

/// Its events are written after the others have ceased.
const RUNDOWN: &str = "Microsoft-Windows-DotNETRuntimeRundown";
const CHUNK_BYTES: usize = 64 << 10;

/// What the streams lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// They have no task events.
    All,
    /// They have those of only some keywords.
    Keywords,
    /// The events have no stacks.
    Stacks,
}

/// The streams that have each kind of event. One may have both.
#[derive(Clone, Debug)]
pub struct Streams<'a> {
    awaits: &'a [u8],
    runs: &'a [u8],
    /// When both were written.
    pub(super) window: Range<u64>,
}

#[derive(Default)]
struct Contents {
    has_awaits: bool,
    has_stacks: bool,
    has_runs: bool,
    window: Range<u64>,
}

impl<'a> Streams<'a> {
    /// Takes the first stream of each kind.
    pub fn find(streams: &[&'a [u8]]) -> Result<Self, Missing> {
        let all: Vec<_> = streams.iter().map(|&it| (it, Contents::of(it))).collect();
        let with = |has: fn(&Contents) -> bool| all.iter().find(|(_, contents)| has(contents));
        match (with(|it| it.has_awaits), with(|it| it.has_runs)) {
            (None, None) => Err(Missing::All),
            (Some(_), Some((runs, one))) => {
                let (awaits, other) = with(|it| it.has_stacks).ok_or(Missing::Stacks)?;
                let (one, other) = (&one.window, &other.window);
                let start = one.start.max(other.start);
                Ok(Self {
                    awaits,
                    runs,
                    window: start..one.end.min(other.end).max(start),
                })
            }
            _ => Err(Missing::Keywords),
        }
    }

    /// Times all waits in them. `code` has all events of the process.
    pub fn waits(&self, code: &CodeMap) -> TaskWaits {
        let mut waits = TaskWaits::default();
        waits.begin(self.window.start);
        waits.cease(self.window.end);
        for (session, stream) in self.distinct() {
            // Each piece is taken to have come just after its last event.
            let (mut ahead, mut now) = (Reader::default(), 0);
            for chunk in stream.chunks(CHUNK_BYTES) {
                let sound = ahead.push(chunk, |item| {
                    now = now.max(match item {
                        Item::Event(event) => event.time,
                        Item::Dropped(gap) => gap.before,
                    });
                });
                // The window ends before any damage, and the reader of code tells of that.
                if sound.is_err() || waits.push(session, chunk, now).is_err() {
                    break;
                }
            }
        }
        waits.finish(None, code);
        waits
    }

    /// Hands `sink` each gap, and each event with what it says. An unreadable event says `None`.
    pub(super) fn read(&self, mut sink: impl FnMut(Item<'_>, Option<What>)) {
        let has_both = std::ptr::eq(self.awaits, self.runs);
        for (session, stream) in self.distinct() {
            let _ = Reader::default().push(stream, |item| match item {
                Item::Event(event) => match event::parse(&event) {
                    Ok(Some(what)) if has_both || session_of(what) == session => {
                        sink(item, Some(what));
                    }
                    Ok(_) => {}
                    Err(_) => sink(item, None),
                },
                Item::Dropped(_) => sink(item, None),
            });
        }
    }

    fn distinct(&self) -> impl Iterator<Item = (Session, &'a [u8])> {
        let runs = (!std::ptr::eq(self.awaits, self.runs)).then_some((Session::Runs, self.runs));
        [(Session::Awaits, self.awaits)].into_iter().chain(runs)
    }
}

impl Contents {
    fn of(stream: &[u8]) -> Self {
        let (mut this, mut reader) = (Self::default(), Reader::default());
        let (mut latest, mut sorted_until) = (0, 0);
        let _ = reader.push(stream, |item| {
            let Item::Event(event) = item else { return };
            if event.kind.provider != RUNDOWN {
                latest = event.time.max(latest);
            }
            if event.sorted {
                sorted_until = event.time.min(latest);
            }
            match event::parse(&event) {
                Ok(Some(What::Began(..) | What::Awaits { .. })) => {
                    this.has_awaits = true;
                    this.has_stacks |= event.stack.is_some_and(|it| !it.is_empty());
                }
                Ok(Some(What::Runs(_) | What::Notifies(_))) => this.has_runs = true,
                _ => {}
            }
        });
        // At a cut, some threads' events are written and others' are not.
        let end = if reader.has_ended() {
            latest
        } else {
            sorted_until
        };
        this.window = reader.trace().map_or(0, |trace| trace.start)..end;
        this
    }
}

fn session_of(what: What) -> Session {
    match what {
        What::Began(..)
        | What::Ended(_)
        | What::Scheduled { .. }
        | What::Awaits { .. }
        | What::Continues => Session::Awaits,
        _ => Session::Runs,
    }
}
