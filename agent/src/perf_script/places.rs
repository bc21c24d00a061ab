//! Turns what perf knows of an address into a place that the naming thread knows.

use std::sync::Arc;

use awaitscope_symbolizer::FileOffset;
use rustc_hash::FxHashMap;

use super::{Addresses, Location};
use crate::naming::{Message, ModuleId, Place};
use crate::profile::{Frame, Kind};
use crate::report::Machine;

/// perf's name for a process's memory that has no file.
const ANONYMOUS: &[u8] = b"/tmp/perf-";

#[derive(Default)]
pub struct Places {
    /// By path and build id; with whether its binary is here.
    modules: FxHashMap<Vec<u8>, Option<(ModuleId, bool)>>,
    /// The frames that have perf's names.
    told: FxHashMap<Frame, u32>,
    key: Vec<u8>,
}

impl Places {
    pub fn of(&mut self, address: u64, perf: &dyn Addresses, machine: &mut Machine) -> Place {
        let mut place = None;
        perf.resolve(address, &mut |found| place = self.at(&found, machine));
        place.unwrap_or(Place::Anonymous(address))
    }

    fn at(&mut self, found: &Location<'_>, machine: &mut Machine) -> Option<Place> {
        let is_anonymous = found.file.starts_with(ANONYMOUS) && found.file.ends_with(b".map");
        match (!is_anonymous)
            .then(|| self.module(found, machine))
            .flatten()
        {
            Some((module, is_here)) if is_here || found.symbol.is_empty() => {
                Some(Place::InFile(module, FileOffset(found.offset)))
            }
            _ if found.symbol.is_empty() => None,
            // perf has read a JIT's map, or its own copy of a binary that is gone.
            _ => {
                let kind = if is_anonymous {
                    Kind::Managed
                } else {
                    Kind::Native
                };
                let text = |bytes| Arc::from(String::from_utf8_lossy(bytes));
                let frame = Frame {
                    module: Some(text(found.file)),
                    ..Frame::bare(text(found.symbol), kind)
                };
                let next = self.told.len() as u32;
                Some(Place::Told(*self.told.entry(frame).or_insert_with_key(
                    |frame| {
                        machine.news.push(Message::Told(frame.clone()));
                        next
                    },
                )))
            }
        }
    }

    fn module(&mut self, found: &Location<'_>, machine: &mut Machine) -> Option<(ModuleId, bool)> {
        self.key.clear();
        for part in [found.file, &[0], found.build_id] {
            self.key.extend(part);
        }
        if let Some(&known) = self.modules.get(&self.key) {
            return known;
        }
        let build_id = Some(found.build_id.to_vec()).filter(|id| !id.is_empty());
        let module = machine.module_at(found.file, build_id);
        self.modules.insert(self.key.clone(), module);
        module
    }
}
