//! From an offset in native code to one in IL.

use crate::nettrace::{Cursor, Malformed};

/// IL offsets from here up are marks.
const EPILOG: u32 = -3i32 as u32;
const PROLOG: u32 = -2i32 as u32;

#[derive(Clone, Copy, Debug)]
struct Entry {
    native: u32,
    il: u32,
}

/// Sorted by native offset.
#[derive(Debug)]
pub struct IlMap(Box<[Entry]>);

impl IlMap {
    /// Reads a count, that many IL offsets, and that many native ones.
    pub fn parse(fields: &mut Cursor<'_>) -> Result<Self, Malformed> {
        let count = usize::from(fields.u16()?);
        let (mut il, mut native) = (fields.part(4 * count)?, fields.part(4 * count)?);
        let entries = (0..count).map(|_| {
            Ok(Entry {
                native: native.u32()?,
                il: il.u32()?,
            })
        });
        let mut entries = entries.collect::<Result<Box<[_]>, _>>()?;
        // Of entries at one offset the last counts: the statements before it made no code.
        entries.sort_by_key(|entry| (entry.native, entry.il < EPILOG, entry.il));
        Ok(Self(entries))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn has(&self, il: u32) -> bool {
        self.0.iter().any(|entry| entry.il == il)
    }

    pub fn il_offset(&self, native: u32) -> Option<u32> {
        let before = &self.0[..self.0.partition_point(|entry| entry.native <= native)];
        let entry = before.iter().rfind(|entry| entry.il != EPILOG)?;
        match entry.il {
            // The later prologs are those of exception handlers.
            PROLOG if entry.native == 0 => Some(0),
            il => (il < EPILOG).then_some(il),
        }
    }
}
