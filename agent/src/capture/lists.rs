//! A process's mapping lists in the pool: the sampler's, and the one that the agent finishes walks by.

use awaitscope_ebpf::{CodeMapping, MappingList, Pool};

#[derive(Default)]
pub struct Lists {
    /// The number of the description that has `published`.
    serial: u32,
    published: MappingList,
    /// Made when a walk needs it.
    own: Option<MappingList>,
}

impl Lists {
    pub fn next_serial(&self) -> u32 {
        self.serial + 1
    }

    /// The list for the agent's own walks.
    pub fn own<'a>(
        &mut self,
        pool: &mut Pool,
        code: impl FnOnce() -> Vec<CodeMapping<'a>>,
    ) -> &MappingList {
        self.own.get_or_insert_with(|| pool.add_mappings(code()))
    }

    pub fn drop_own(&mut self, pool: &mut Pool) {
        if let Some(list) = self.own.take() {
            pool.remove_mappings(list);
        }
    }

    /// The serial and the list of the next description. The pool keeps the old one for a moment.
    pub fn renew(&mut self, pool: &mut Pool, code: Vec<CodeMapping<'_>>) -> (u32, &MappingList) {
        let old = std::mem::replace(&mut self.published, pool.add_mappings(code));
        pool.remove_mappings(old);
        self.serial += 1;
        (self.serial, &self.published)
    }

    /// Gives back its part of the pool.
    pub fn release(mut self, pool: &mut Pool) {
        self.drop_own(pool);
        pool.remove_mappings(self.published);
    }
}
