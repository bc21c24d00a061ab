//! What the reader needs of a process.

use std::sync::Arc;

use crate::assembly::Assembly;
use crate::code::ModuleId;

/// A running process.
pub trait Target {
    /// Fills all of `bytes` from `address`, or returns false.
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool;
    /// The assembly of a module, if it is known by now.
    fn assembly(&self, module: ModuleId) -> Option<Arc<Assembly>>;
}

/// Reads at an offset from an address. Both may be anything.
impl dyn Target + '_ {
    pub(crate) fn bytes<const N: usize>(&self, address: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address.checked_add(offset)?, &mut bytes)
            .then_some(bytes)
    }

    pub(crate) fn u16(&self, address: u64, offset: u64) -> Option<u16> {
        self.bytes(address, offset).map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&self, address: u64, offset: u64) -> Option<u32> {
        self.bytes(address, offset).map(u32::from_le_bytes)
    }

    pub(crate) fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.bytes(address, offset).map(u64::from_le_bytes)
    }
}
