//! What the BPF program is told of .NET processes. `bpf/dotnet/abi.h` gives the structures, and
//! `awaitscope_dotnet::heap` makes them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya::Ebpf;
use aya::maps::{HashMap, IterableMap, MapData};
use zerocopy::{Immutable, IntoBytes};

use crate::{Pid, SamplerError};

#[repr(C)]
#[derive(Clone, Copy, IntoBytes, Immutable)]
struct Process {
    layout: [u8; 40],
    epoch: u64,
}

// SAFETY: integers without padding, which `IntoBytes` checks.
unsafe impl aya::Pod for Process {}

/// Stands for one process from one [`DotnetMaps::describe`] to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(u64);

/// The maps that let the BPF program read async callers from the heap. They can be used from any thread.
pub struct DotnetMaps {
    layouts: HashMap<MapData, u32, Process>,
    shapes: HashMap<MapData, [u64; 2], [u8; 12]>,
    hints: HashMap<MapData, [u64; 2], u32>,
    epochs: u64,
}

impl DotnetMaps {
    pub(crate) fn take_from(programs: &mut Ebpf) -> Self {
        let mut map = |name| programs.take_map(name).expect("the object defines it");
        let typed = "the object defines it with this type";
        Self {
            layouts: map("dotnet_layouts").try_into().expect(typed),
            shapes: map("dotnet_shapes").try_into().expect(typed),
            hints: map("dotnet_hints").try_into().expect(typed),
            epochs: 0,
        }
    }

    /// Of the layouts, the shapes and the hints.
    pub(crate) fn descriptors(&self) -> io::Result<[OwnedFd; 3]> {
        let copy = |map: &MapData| map.fd().as_fd().try_clone_to_owned();
        Ok([
            copy(self.layouts.map())?,
            copy(self.shapes.map())?,
            copy(self.hints.map())?,
        ])
    }

    /// From now on, the samples of `process` have [`Evidence::Heap`](crate::Evidence::Heap). All that
    /// was taught of it before is void.
    pub fn describe(&mut self, process: Pid, layout: [u8; 40]) -> Result<Epoch, SamplerError> {
        self.epochs += 1;
        let epoch = self.epochs;
        let added = self.layouts.insert(process.0, Process { layout, epoch }, 0);
        added.map_err(SamplerError::at("describe another .NET process"))?;
        Ok(Epoch(epoch))
    }

    /// For a process that has ended or run another program.
    pub fn forget(&mut self, process: Pid) {
        // It fails only for a process that was never described.
        let _ = self.layouts.remove(&process.0);
    }

    /// Teaches the shape of the type whose method table is at `address`.
    pub fn teach_type(&mut self, epoch: Epoch, address: u64, shape: [u8; 12]) {
        // A full map evicts, and the next sample that lacks the entry asks again.
        let _ = self.shapes.insert([epoch.0, address], shape, 0);
    }

    /// Teaches the hint for frames with this address.
    pub fn teach_frame(&mut self, epoch: Epoch, address: u64, hint: u32) {
        // As above.
        let _ = self.hints.insert([epoch.0, address], hint, 0);
    }
}
