//! A `catch` or `finally` block is a function of its own, called by its method or from under the
//! frames that threw. In a logical stack it takes its method's place.

use super::Target;
use super::view::View;
use crate::code::{Code, Tier};

/// In the runtime's `RealCodeHeader`: where the first function, the body, begins and ends.
const BODY_BEGIN: u64 = 36;
const BODY_END: u64 = 40;

/// The address from which all of `code` is handlers. Only the JIT's code has the header that tells.
pub fn start(target: &dyn Target, code: &Code) -> Option<u64> {
    if code.tier == Tier::ReadyToRun {
        return Some(u64::MAX);
    }
    let header = target.word(code.start.checked_sub(8)?, 0)?;
    let (begin, end) = (
        target.u32(header, BODY_BEGIN)?,
        target.u32(header, BODY_END)?,
    );
    let size = (end.checked_sub(begin)).filter(|size| (1..=code.size).contains(size));
    Some(size.map_or(u64::MAX, |size| code.start.saturating_add(size.into())))
}

/// `frames`, leaf first, without what is outside each handler up to the frame of its method.
pub fn fold(view: &mut View<'_>, frames: &[u64]) -> Vec<u64> {
    let mut kept = Vec::with_capacity(frames.len());
    let mut rest = frames;
    while let Some(&address) = rest.split_off_first() {
        kept.push(address);
        let Some(code) = view.code.at(address, view.time) else {
            continue;
        };
        let handlers = view.catalog.handlers_start(view.target, code);
        let body = handlers.map(|handlers| code.start..handlers);
        if let Some(body) = body.filter(|body| address >= body.end)
            && let Some(own) = rest.iter().position(|outer| body.contains(outer))
        {
            rest = &rest[own + 1..];
        }
    }
    kept
}
