//! Names the kernel's code.

use std::fs::File;
use std::io::Read;

use awaitscope_ebpf::KernelNames;
use awaitscope_symbolizer::{FunctionName, KernelSymbols};

use crate::profile::{Frame, Kind};

const LIST: &str = "/proc/kallsyms";

pub enum Kernel {
    Asked(KernelNames),
    /// Without the right to load a program, as in a `report`.
    Listed(KernelSymbols),
}

impl Kernel {
    pub fn open() -> Self {
        match shows_addresses().then(KernelNames::load) {
            Some(Ok(names)) => Self::Asked(names),
            _ => Self::Listed(KernelSymbols::parse(
                &std::fs::read_to_string(LIST).unwrap_or_default(),
            )),
        }
    }

    pub fn frame(&mut self, address: u64) -> Frame {
        let name = match self {
            Self::Asked(names) => names.name(address),
            Self::Listed(symbols) => symbols.name(address).map(Into::into),
        };
        match name {
            Some(name) => Frame::bare(FunctionName::demangle(&name).text, Kind::Kernel),
            None => Frame::bare("[kernel]", Kind::Marker),
        }
    }
}

/// A program would get the names that `kptr_restrict` is meant to hide from this user.
fn shows_addresses() -> bool {
    let mut start = String::new();
    let read = File::open(LIST).and_then(|list| list.take(4096).read_to_string(&mut start));
    let mut addresses = start.lines().filter_map(|line| line.split_once(' '));
    read.is_ok() && addresses.any(|(address, _)| address.bytes().any(|digit| digit != b'0'))
}
