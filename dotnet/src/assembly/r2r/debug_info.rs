//! From an offset in precompiled code to one in IL.

use super::native_format::{Nibbles, unsigned_at};
use crate::assembly::IlOffset;

/// From this version on, bounds are packed into bits.
const PACKED_BOUNDS: u16 = 16;
/// From this one on, a header can be long, and a bound has one more flag.
const LONG_HEADERS: u16 = 17;

/// IL offsets are stored with 3 added, to make room for these marks and "no mapping".
const EPILOG: u32 = 0;
const PROLOG: u32 = 1;
const FIRST_OFFSET: u32 = 3;

/// `entry` is where the method's element of the debug info array starts.
pub(super) fn il_offset(file: &[u8], entry: usize, version: u16, native: u32) -> Option<IlOffset> {
    // Methods with equal info share it.
    let start = match unsigned_at(file, entry)? {
        (0, next) => next,
        (back, _) => entry.checked_sub(back as usize)?,
    };
    let mut header = Nibbles::new(file.get(start..)?);
    let (size, other_sizes) = match header.unsigned()? {
        0 if version >= LONG_HEADERS => (header.unsigned()?, 5),
        size => (size, 1),
    };
    for _ in 0..other_sizes {
        header.unsigned()?;
    }
    let bounds = header.rest().get(..size as usize)?;

    let (mut position, mut found) = (0u32, None);
    let visit = |step: u32, il: u32| {
        position = position.saturating_add(step);
        if position <= native && il != EPILOG {
            // Of bounds at one place the last statement counts: those before it made no code.
            found = found.max(Some((position, il)));
        }
    };
    match version {
        ..PACKED_BOUNDS => read_nibbles(bounds, visit)?,
        PACKED_BOUNDS => read_packed(bounds, 2, visit)?,
        LONG_HEADERS.. => read_packed(bounds, 3, visit)?,
    }
    match found? {
        // The later prologs are those of exception handlers.
        (0, PROLOG) => Some(IlOffset(0)),
        (_, il) => il.checked_sub(FIRST_OFFSET).map(IlOffset),
    }
}

fn read_nibbles(bounds: &[u8], mut visit: impl FnMut(u32, u32)) -> Option<()> {
    let mut nibbles = Nibbles::new(bounds);
    for _ in 0..nibbles.unsigned()? {
        visit(nibbles.unsigned()?, nibbles.unsigned()?);
        let _flags = nibbles.unsigned()?;
    }
    Some(())
}

fn read_packed(bounds: &[u8], flag_bits: u32, mut visit: impl FnMut(u32, u32)) -> Option<()> {
    let mut header = Nibbles::new(bounds);
    let count = header.unsigned()?;
    let mut width = || {
        header
            .unsigned()
            .filter(|&less_one| less_one < 32)
            .map(|less_one| less_one + 1)
    };
    let (step_bits, il_bits) = (width()?, width()?);
    let mut bytes = header.rest().iter();
    let (mut held, mut held_bits) = (0u64, 0);
    let mut take = |bits: u32| {
        while held_bits < bits {
            held |= u64::from(*bytes.next()?) << held_bits;
            held_bits += 8;
        }
        let value = held & ((1 << bits) - 1);
        (held, held_bits) = (held >> bits, held_bits - bits);
        Some(value as u32)
    };
    for _ in 0..count {
        take(flag_bits)?;
        visit(take(step_bits)?, take(il_bits)?);
    }
    Some(())
}
