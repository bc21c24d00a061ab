//! What the BPF program is told of .NET processes. `bpf/dotnet/abi.h` gives the structures, and
//! `awaitscope_dotnet::heap` makes them.

use aya::Pod;
use aya::maps::{HashMap, Map, MapData, MapError};
use zerocopy::{Immutable, IntoBytes};

use crate::loader::Loader;
use crate::{Pid, SamplerError};

pub(crate) const MAPS: [&str; 3] = ["dotnet_layouts", "dotnet_shapes", "dotnet_hints"];

#[repr(C)]
#[derive(Clone, Copy, IntoBytes, Immutable)]
struct Process {
    layout: [u8; 40],
    epoch: u64,
}

// SAFETY: integers without padding, which `IntoBytes` checks.
unsafe impl Pod for Process {}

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
    pub(crate) fn open(loader: &Loader) -> Result<Self, SamplerError> {
        let [layouts, shapes, hints] = MAPS;
        Ok(Self {
            layouts: loader.map(layouts, Map::HashMap)?,
            shapes: loader.map(shapes, Map::HashMap)?,
            hints: loader.map(hints, Map::HashMap)?,
            epochs: 0,
        })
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
        teach(&mut self.shapes, [epoch.0, address], shape);
    }

    /// Teaches the hint for frames with this address.
    pub fn teach_frame(&mut self, epoch: Epoch, address: u64, hint: u32) {
        teach(&mut self.hints, [epoch.0, address], hint);
    }
}

/// A full map loses the half that has the oldest epochs. Any sample that lacks an entry asks again.
/// The kernel's own eviction would need all of the map's memory from the start.
fn teach<Value: Pod>(map: &mut HashMap<MapData, [u64; 2], Value>, key: [u64; 2], value: Value) {
    if let Err(MapError::SyscallError(error)) = map.insert(key, value, 0)
        && error.io_error.raw_os_error() == Some(libc::E2BIG)
    {
        let mut keys: Vec<_> = map.keys().map_while(Result::ok).collect();
        keys.sort_by_key(|&[epoch, _]| epoch);
        for old in &keys[..keys.len() / 2] {
            let _ = map.remove(old);
        }
        let _ = map.insert(key, value, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_makes_room_at_the_cost_of_old_processes() {
        let mut maps = DotnetMaps::open(&Loader::new(&[], false, |_, _| {}).unwrap()).unwrap();
        for epoch in 1..=5 {
            (0..4096).for_each(|address| maps.teach_type(Epoch(epoch), address, [0; 12]));
        }
        let keys: Vec<_> = maps.shapes.keys().flatten().collect();
        let kept = [1, 2, 3, 4, 5].map(|epoch| keys.iter().filter(|it| it[0] == epoch).count());
        assert_eq!(kept, [0, 0, 4096, 4096, 4096]);
    }
}
