//! Until a `MoveNext` has stored `this` in its frame, the slot still has the box of an earlier call.

use super::Target;
use crate::code::{Code, Tier};

const MAX_BYTES: u32 = 256;
/// For a prolog that does it in some other way, or whose process has ended.
const USUAL_BYTES: u64 = 128;

/// The first address of `code` at which its frame has `this`. x86_64.
pub fn end(target: &dyn Target, code: &Code) -> u64 {
    // That one runs on the first tier's frame.
    if code.tier == Tier::OnStackReplacement {
        return code.start;
    }
    // The size of ReadyToRun code can be unknown.
    let size = Some(code.size)
        .filter(|&size| size > 0)
        .unwrap_or(MAX_BYTES);
    let mut bytes = vec![0; size.min(MAX_BYTES) as usize];
    if !target.read(code.start, &mut bytes) {
        bytes.clear();
    }
    // `mov [rbp+offset], rdi`, with a short or a long offset.
    let store = bytes
        .windows(3)
        .position(|bytes| matches!(bytes, [0x48, 0x89, 0x7d | 0xbd]));
    code.start
        .saturating_add(store.map_or(USUAL_BYTES, |at| at as u64 + 1))
}
