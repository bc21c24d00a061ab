//! Code that only the memory of a process can tell of.

use std::fs::File;
use std::os::unix::fs::FileExt;

use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use awaitscope_symbolizer::file_from_memory;

use super::{Root, regions};

/// The smallest on x86_64 and aarch64.
const HUGE_PAGE: u64 = 2 << 20;
const COMPARED_BYTES: usize = 4096;

/// What `pid` has loaded of the file behind `mapped`, if it has that before and after the reading.
pub fn rebuild_file(pid: Pid, mapped: &MappedFile) -> Option<Vec<u8>> {
    let find_start = || {
        let parts = regions(pid).ok()?.into_iter().map(|region| region.mapped);
        let mut parts = parts.filter(|part| part.file == mapped.file).rev();
        let own = parts.find(|part| part.addresses.contains(&mapped.addresses.start))?;
        // A small file's first page is mapped once for each segment that starts in it.
        let heads = std::iter::once(own)
            .chain(parts)
            .skip_while(|part| part.offset != 0);
        let heads = heads.take_while(|part| part.offset == 0);
        heads.last().map(|head| head.addresses.start)
    };
    let start = find_start()?;
    let memory = Proc(pid.0).open("mem").ok()?;
    let origin = mapped.addresses.start.wrapping_sub(mapped.offset);
    let file = file_from_memory(start, origin, |at, bytes| {
        memory.read_exact_at(bytes, at).ok()
    })?;
    (find_start()? == start).then_some(file)
}

/// Whether `mapped` has the shape of huge pages without a file.
pub fn may_be_huge_pages(mapped: &MappedFile) -> bool {
    let has_no_file = mapped.file.inode == 0 || mapped.path.starts_with("/anon_hugepage (deleted)");
    has_no_file && (mapped.addresses.start | mapped.addresses.end).is_multiple_of(HUGE_PAGE)
}

/// Some programs copy their code onto huge pages in its own place. This gives the mapping that
/// `copy` has replaced: it goes on from the file's part before it, and has the same bytes.
pub fn original_of(pid: Pid, root: &Root, copy: &MappedFile) -> Option<MappedFile> {
    let mut parts = regions(pid).ok()?.into_iter().map(|region| region.mapped);
    let before =
        parts.rfind(|it| it.addresses.end <= copy.addresses.start && !may_be_huge_pages(it))?;
    let file = root.open_mapped(pid, &before)?;
    let offset = (before.offset).checked_add(copy.addresses.start - before.addresses.start)?;
    let memory = Proc(pid.0).open("mem").ok()?;
    let page = |file: &File, at| {
        let mut bytes = [0; COMPARED_BYTES];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    };
    let first = page(&memory, copy.addresses.start).filter(|it| *it != [0; COMPARED_BYTES])?;
    (page(&file, offset)? == first).then(|| MappedFile {
        addresses: copy.addresses.clone(),
        offset,
        ..before
    })
}
