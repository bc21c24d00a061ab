//! Finds the file behind a process's new code. By its first sample the file may be deleted, or gone
//! with its container, so this is done at once for each file that is not known yet.

use awaitscope_ebpf::{MappedFile, now};

use super::Shared;
use super::process::Process;
use super::source::Source;
use crate::target;

impl Process {
    /// The source of code that is there from `time` on.
    pub(super) fn source(&mut self, mapped: MappedFile, time: u64, shared: &mut Shared) -> Source {
        let is_copy = target::may_be_huge_pages(&mapped) && self.has_its_id(shared);
        let original = is_copy.then(|| target::original_of(self.pid, &self.root, &mapped));
        let source = Source::new(original.flatten().unwrap_or(mapped), time);
        if !source.is_native() || source.mapped.file.inode == 0 {
            return source;
        }
        match shared.modules.opened_before(&source.mapped, &self.root) {
            Some(module) if !module.is_in_flux() && module.has_code_of(&source.mapped) => {
                return Source::opened(source.mapped, time, module);
            }
            // If the file is gone by the first sample, that module stands in.
            Some(_) => return source,
            None if !self.module(&source, time, shared).is_missing() => return source,
            None => {}
        }
        self.present_source(&source.mapped, shared)
            .unwrap_or(source)
    }

    /// For a file that has changed, or is out of reach. What is read now holds only from now on.
    fn present_source(&mut self, mapped: &MappedFile, shared: &mut Shared) -> Option<Source> {
        let time = now();
        let source = Source::new(mapped.clone(), time);
        if !self.module(&source, time, shared).is_missing() {
            return Some(source);
        }
        let bytes = (self.has_its_id(shared)).then(|| target::rebuild_file(self.pid, mapped))??;
        let outbox = &mut shared.outbox;
        let module = (shared.modules).add_rebuilt(bytes, &mapped.path, &self.root, outbox);
        Some(Source::opened(mapped.clone(), time, module))
    }
}
