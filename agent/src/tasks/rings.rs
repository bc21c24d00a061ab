//! The tasks of Rust and of the C ABI, from the tables in a process's rings.

use anyhow::Result;
use awaitscope_ebpf::Pid;
use awaitscope_stitch::Cause;
use awaitscope_symbolizer::DebugSearch;

use super::listing::{Frame, Listing, Wait, words};
use crate::capture::waits::parked;
use crate::cli::{Stacks, View};
use crate::naming::Naming;
use crate::output::warn_of_problems;
use crate::profile::{self, Detail, Kind, Profile};
use crate::spent::Scale;

/// Returns whether the process has a ring.
pub fn list(
    pid: Pid,
    search: impl FnOnce() -> Result<DebugSearch>,
    listing: &mut Listing,
) -> Result<bool> {
    let Some(parked) = parked(pid)? else {
        return Ok(false);
    };
    listing.lost.table_full = parked.refused;
    listing.lost.out_of_memory |= parked.unread > 0;
    let view = View {
        stacks: Stacks::Logical,
        lines: true,
    };
    let naming = Naming::start(
        Profile::new(view, Scale::default(), Detail::Totals),
        search()?,
        None,
    )?;
    naming.send(parked.messages);
    let profile = naming.finish()?;
    warn_of_problems(&profile);
    for (_, stack, count) in profile.stacks() {
        listing.add(
            wait(stack.into_iter().map(|id| profile.frame(id)).collect()),
            count,
        );
    }
    Ok(true)
}

/// A profile's stack ends in the awaited type and the cause, where they are known.
fn wait(mut stack: Vec<&profile::Frame>) -> Wait {
    let is_cause = |name: &str| Cause::of_type(name.trim_matches(['[', ']'])) != Cause::Unknown;
    let cause = stack.pop_if(|it| it.kind == Kind::Marker && is_cause(&it.name));
    let is_type =
        |it: &profile::Frame| it.kind == Kind::Native && it.module.is_none() && it.file.is_none();
    let awaited = stack.pop_if(|it| is_type(it));
    let frame = |frame: &profile::Frame| Frame {
        function: frame.name.to_string(),
        file: frame.file.as_deref().map(Into::into),
        line: frame.line,
    };
    Wait {
        waits_on: words(cause.map(|marker| &*marker.name)),
        awaited: awaited.map(|frame| frame.name.to_string()),
        stack: stack.into_iter().map(frame).collect(),
    }
}
