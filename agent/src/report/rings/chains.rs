//! The saved entries of a ring's chain table, packed: their ids can lie far apart.

use std::sync::atomic::AtomicU64;

use awaitscope_protocol::{ChainFlags, ChainId, ChainTable};
use rustc_hash::FxHashMap;

use crate::events::format::Chain;

#[derive(Default)]
pub struct Chains {
    words: Vec<AtomicU64>,
    /// By the app's.
    ids: FxHashMap<u32, ChainId>,
}

impl Chains {
    /// Takes its words from `room`. An entry that does not fit, or has no parent, stays unknown.
    pub fn add(&mut self, chain: &Chain, room: &mut usize) {
        let words = ChainTable::words_for(&chain.addresses);
        let Some(left) = room.checked_sub(words) else {
            return;
        };
        *room = left;
        let start = self.words.len().max(ChainId::FIRST.0 as usize);
        self.words.resize_with(start + words, AtomicU64::default);
        let flags = ChainFlags {
            partial: chain.partial,
            respawned: chain.respawned,
        };
        let (id, parent) = (
            ChainId(start as u32),
            self.renumbered(ChainId(chain.parent)),
        );
        if self.table().put(id, parent, flags, &chain.addresses) {
            self.ids.insert(chain.id, id);
        }
    }

    /// What the app's `id` is in [the table](Self::table).
    pub fn renumbered(&self, id: ChainId) -> ChainId {
        match id {
            ChainId::NONE | ChainId::LOST => id,
            _ => self.ids.get(&id.0).copied().unwrap_or(ChainId::LOST),
        }
    }

    pub fn table(&self) -> ChainTable<'_> {
        ChainTable::new(&self.words)
    }
}
