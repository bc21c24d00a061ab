//! What the BPF program is told of .NET processes. `bpf/dotnet/abi.h` gives the structures, and
//! `awaitscope_dotnet::heap` makes them.

use std::collections::{BTreeMap, BTreeSet};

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
    shapes: Lessons<[u8; 12]>,
    hints: Lessons<u32>,
    epochs: u64,
}

impl DotnetMaps {
    pub(crate) fn open(loader: &Loader) -> Result<Self, SamplerError> {
        let [layouts, shapes, hints] = MAPS;
        Ok(Self {
            layouts: loader.map(layouts, Map::HashMap)?,
            shapes: Lessons::new(loader.map(shapes, Map::HashMap)?),
            hints: Lessons::new(loader.map(hints, Map::HashMap)?),
            epochs: 0,
        })
    }

    /// From now on, the samples of `process` have [`Evidence::Heap`](crate::Evidence::Heap). All that
    /// was taught of it before is void.
    pub fn describe(&mut self, process: Pid, layout: [u8; 40]) -> Result<Epoch, SamplerError> {
        self.epochs += 1;
        let epoch = self.epochs;
        let old = self.layouts.get(&process.0, 0);
        let added = self.layouts.insert(process.0, Process { layout, epoch }, 0);
        added.map_err(SamplerError::at("describe another .NET process"))?;
        old.into_iter().for_each(|old| self.end(old.epoch));
        self.shapes.by_epoch.insert(epoch, BTreeSet::new());
        self.hints.by_epoch.insert(epoch, BTreeSet::new());
        Ok(Epoch(epoch))
    }

    /// For a process that has ended or run another program.
    pub fn forget(&mut self, process: Pid) {
        if let Ok(described) = self.layouts.get(&process.0, 0) {
            let _ = self.layouts.remove(&process.0);
            self.end(described.epoch);
        }
    }

    fn end(&mut self, epoch: u64) {
        self.shapes.end(epoch);
        self.hints.end(epoch);
    }

    /// Teaches the shape of the type whose method table is at `address`.
    pub fn teach_type(&mut self, epoch: Epoch, address: u64, shape: [u8; 12]) {
        self.shapes.teach(epoch.0, address, shape);
    }

    /// Teaches the hint for frames with this address.
    pub fn teach_frame(&mut self, epoch: Epoch, address: u64, hint: u32) {
        self.hints.teach(epoch.0, address, hint);
    }
}

/// A map by epoch and address.
struct Lessons<Value> {
    map: HashMap<MapData, [u64; 2], Value>,
    /// The addresses in it, for each epoch that has not ended.
    by_epoch: BTreeMap<u64, BTreeSet<u64>>,
}

impl<Value: Pod> Lessons<Value> {
    fn new(map: HashMap<MapData, [u64; 2], Value>) -> Self {
        let by_epoch = BTreeMap::new();
        Self { map, by_epoch }
    }

    /// A full map loses all of the process that has the most. Any sample that lacks an entry asks
    /// again. The kernel's own eviction would need all of the map's memory from the start.
    fn teach(&mut self, epoch: u64, address: u64, value: Value) {
        if !self.by_epoch.contains_key(&epoch) {
            return;
        }
        if let Err(MapError::SyscallError(error)) = self.map.insert([epoch, address], value, 0)
            && error.io_error.raw_os_error() == Some(libc::E2BIG)
            && let Some((&greediest, _)) = self.by_epoch.iter().max_by_key(|it| it.1.len())
        {
            self.end(greediest);
            self.by_epoch.insert(greediest, BTreeSet::new());
            let _ = self.map.insert([epoch, address], value, 0);
        }
        self.by_epoch.entry(epoch).or_default().insert(address);
    }

    fn end(&mut self, epoch: u64) {
        for address in self.by_epoch.remove(&epoch).unwrap_or_default() {
            // It fails only for one that the kernel had no memory for.
            let _ = self.map.remove(&[epoch, address]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_makes_room_at_the_cost_of_the_greediest_and_an_end_leaves_nothing() {
        let mut maps = DotnetMaps::open(&Loader::new(&[], false, |_, _| {}).unwrap()).unwrap();
        let epochs = [1, 2, 3].map(|pid| maps.describe(Pid(pid), [0; 40]).unwrap());
        for (epoch, types) in epochs.into_iter().zip([100, 16_000, 1000]) {
            (0..types).for_each(|address| maps.teach_type(epoch, address, [0; 12]));
        }
        let kept = |maps: &DotnetMaps| {
            let keys: Vec<_> = maps.shapes.map.keys().flatten().collect();
            epochs.map(|epoch| keys.iter().filter(|it| it[0] == epoch.0).count())
        };
        assert_eq!(kept(&maps), [100, 0, 1000]);
        maps.forget(Pid(1));
        maps.describe(Pid(3), [0; 40]).unwrap();
        maps.teach_type(epochs[0], 1, [0; 12]);
        assert_eq!(kept(&maps), [0, 0, 0]);
    }
}
