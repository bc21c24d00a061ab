//! One runtime's waits, from its task events to stacks that can be named.

use std::time::Duration;

use awaitscope_dotnet::code::CodeMap;
use awaitscope_dotnet::parked::Parked;
use awaitscope_dotnet::task_events::TaskWaits;
use awaitscope_dotnet::waits::{Interval, Kind, Site};
use awaitscope_ebpf::{End, now};
use awaitscope_stitch::LogicalStack;

use super::places::Places;
use super::sample::Done;
use crate::naming::{Managed, Place};
use crate::profile::ProcessLabel;
use crate::spent::Spent;
use crate::stats::DotnetCounts;

/// How long the heap may be read at the stop.
pub const HEAP_PATIENCE: Duration = Duration::from_secs(3);

pub fn placed(
    interval: Interval,
    code: &CodeMap,
    places: &mut Places,
) -> (LogicalStack<Place>, Spent) {
    let stack = interval.stack.map(|site| match site {
        Site::Code(frame) if frame.code.is_none() => Place::Anonymous(frame.address),
        Site::Code(frame) => places.of(Managed::Recorded(frame)),
        Site::Method(method) => places.method(method, code),
    });
    let spent = match interval.kind {
        Kind::Waiting(cause) => Spent::Waiting(interval.nanoseconds, cause),
        Kind::Runnable => Spent::Runnable(interval.nanoseconds),
        Kind::Poll => Spent::Poll(awaitscope_stitch::Polls::one(interval.nanoseconds)),
    };
    (stack, spent)
}

pub fn done(process: &ProcessLabel, (stack, spent): (LogicalStack<Place>, Spent)) -> Done {
    Done {
        process: process.clone(),
        thread: 0,
        time: now(),
        stack,
        physical: None,
        spent,
        kernel: Vec::new(),
        end: End::Root,
        reason: None,
        absence: None,
    }
}

pub fn counts(waits: &TaskWaits, parked: Option<&Parked>) -> DotnetCounts {
    let stats = waits.stats();
    DotnetCounts {
        task_events: stats.events,
        task_events_lost: stats.dropped_events.saturating_add(stats.unused_events),
        events_dropped: stats.dropped_events,
        tasks_evicted: stats.evicted_tasks,
        tasks_unread: parked.map_or(0, |it| it.losses.changing + it.losses.unknown),
        ..DotnetCounts::default()
    }
}
