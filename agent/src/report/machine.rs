//! The processes of the recorded machine, and which of our files are the ones that they mapped.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use awaitscope_dotnet::assembly::Bytes;
use awaitscope_symbolizer::unwind::UnwindTable;
use awaitscope_symbolizer::{Binary, DebugSearch, FileOffset, Symbolizer};
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, Mmap2FileId};
use rustc_hash::FxHashMap;

use super::trampolines::Trampolines;
use crate::capture::{Precompiled, VDSO, own_vdso};
use crate::naming::{Message, ModuleFile, ModuleId, Place};
use crate::profile::ProcessLabel;
use crate::target::{Owner, Root};

const KERNEL_IMAGE: &[u8] = b"[kernel.kallsyms]";
/// How perf names memory that has no file to name it by.
const GENERATED: [&[u8]; 5] = [b"//anon", b"/memfd:", b"/dev/zero", b"[heap", b"[stack"];

#[derive(PartialEq, Eq, Hash)]
struct MappedFile {
    path: Vec<u8>,
    build_id: Option<Vec<u8>>,
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    /// The address of the file's first byte.
    origin: u64,
    file: Option<Rc<MappedFile>>,
    /// With `--call-graph dwarf` or `-d`, perf records data mappings too.
    is_code: bool,
}

/// An executable mapping.
#[derive(PartialEq, Eq, Hash)]
pub struct Code {
    pub addresses: Range<u64>,
    /// With the place of its first byte there.
    pub file: Option<(ModuleId, FileOffset)>,
}

#[derive(Clone, Default)]
struct Process {
    name: Arc<str>,
    /// By start. A child shares them until either changes.
    mappings: Rc<BTreeMap<u64, Mapping>>,
}

pub struct Machine {
    root: Arc<Root>,
    search: DebugSearch,
    build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    processes: FxHashMap<u32, Process>,
    thread_names: FxHashMap<i32, Arc<str>>,
    modules: FxHashMap<Rc<MappedFile>, ModuleId>,
    /// What each module was found to be.
    binaries: FxHashMap<ModuleId, (Rc<MappedFile>, Option<Arc<Binary>>)>,
    has_our_release: bool,
    has_seen_kernel: bool,
    /// It is the kernel that runs here, at the same address.
    has_our_kernel: bool,
    pub trampolines: Trampolines,
    /// For the naming thread.
    pub news: Vec<Message>,
}

impl Machine {
    pub fn new(header: &PerfFile, root: Arc<Root>, search: DebugSearch) -> Self {
        let ours = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let known = header.build_ids().unwrap_or_default().into_values();
        Self {
            build_ids: known.map(|file| (file.path, file.build_id)).collect(),
            has_our_release: header.os_release().ok().flatten() == Some(ours.trim_end()),
            ..Self::without_header(root, search)
        }
    }

    /// For the plugin, where perf itself follows the mappings.
    pub fn without_header(root: Arc<Root>, search: DebugSearch) -> Self {
        Self {
            root,
            search,
            build_ids: FxHashMap::default(),
            processes: FxHashMap::default(),
            thread_names: FxHashMap::default(),
            modules: FxHashMap::default(),
            binaries: FxHashMap::default(),
            has_our_release: false,
            has_seen_kernel: false,
            has_our_kernel: false,
            trampolines: Trampolines::default(),
            news: Vec::new(),
        }
    }

    pub fn apply(&mut self, record: EventRecord<'_>) {
        match record {
            EventRecord::Comm(it) => {
                let name: Arc<str> = String::from_utf8_lossy(&it.name.as_slice()).into();
                self.thread_names.insert(it.tid, Arc::clone(&name));
                if it.pid == it.tid || it.is_execve {
                    self.process(it.pid).name = name;
                }
                if it.is_execve {
                    self.process(it.pid).mappings = Rc::default();
                }
            }
            EventRecord::Fork(it) => {
                match self.thread_names.get(&it.ptid).cloned() {
                    Some(name) => self.thread_names.insert(it.tid, name),
                    None => self.thread_names.remove(&it.tid),
                };
                if it.pid != it.ppid {
                    *self.process(it.pid) = self.process(it.ppid).clone();
                }
            }
            EventRecord::Mmap(it) if it.cpu_mode == CpuMode::Kernel => {
                self.map_kernel(&it.path.as_slice(), it.page_offset);
            }
            EventRecord::Mmap2(it) if it.cpu_mode == CpuMode::Kernel => {
                self.map_kernel(&it.path.as_slice(), it.page_offset);
            }
            EventRecord::Mmap(it) => {
                let file = self.file(&it.path.as_slice(), None);
                let mapping = Mapping::new(
                    it.address,
                    it.length,
                    it.page_offset,
                    file,
                    it.is_executable,
                );
                self.process(it.pid).map(it.address, mapping);
            }
            EventRecord::Mmap2(it) => {
                let build_id = match it.file_id {
                    Mmap2FileId::BuildId(id) => Some(id),
                    Mmap2FileId::InodeAndVersion(_) => None,
                };
                let file = self.file(&it.path.as_slice(), build_id);
                let is_code = it.protection & libc::PROT_EXEC as u32 != 0;
                let mapping = Mapping::new(it.address, it.length, it.page_offset, file, is_code);
                self.process(it.pid).map(it.address, mapping);
            }
            _ => {}
        }
    }

    pub fn label(&self, pid: u32) -> ProcessLabel {
        let name = self.processes.get(&pid).map(|it| it.name.clone());
        let name = name.unwrap_or_default();
        ProcessLabel::new(pid, name)
    }

    pub fn thread_name(&self, pid: u32, thread: u32) -> Arc<str> {
        let name = self.thread_names.get(&thread.cast_signed()).cloned();
        name.unwrap_or_else(|| self.label(pid).name)
    }

    pub fn place(&mut self, pid: u32, address: u64) -> Place {
        let process = self.processes.get(&pid);
        let nearest = process.and_then(|it| it.mappings.range(..=address).next_back());
        match nearest.map(|(_, mapping)| mapping.clone()) {
            Some(Mapping {
                end,
                origin,
                file: Some(file),
                ..
            }) if address < end => {
                Place::InFile(self.module(file), FileOffset(address.wrapping_sub(origin)))
            }
            _ => Place::Anonymous(address),
        }
    }

    /// With whether its binary is here. `None` if `path` is no file's.
    pub fn module_at(
        &mut self,
        path: &[u8],
        build_id: Option<Vec<u8>>,
    ) -> Option<(ModuleId, bool)> {
        let module = self.module(self.file(path, build_id)?);
        Some((module, self.binaries.get(&module)?.1.is_some()))
    }

    pub fn code(&mut self, pid: u32, address: u64) -> Option<Code> {
        let mappings = &self.processes.get(&pid)?.mappings;
        let (&start, mapping) = mappings.range(..=address).next_back()?;
        let next = mappings.range(address.checked_add(1)?..).next();
        let end = next.map_or(mapping.end, |(&next, _)| next.min(mapping.end));
        let (offset, file) = (start.wrapping_sub(mapping.origin), mapping.file.clone());
        (mapping.is_code && address < end).then(|| Code {
            addresses: start..end,
            file: file.map(|file| (self.module(file), FileOffset(offset))),
        })
    }

    /// `None` if its file is not here.
    pub fn unwind_table(&self, module: ModuleId) -> Option<UnwindTable> {
        match self.binaries.get(&module)? {
            (_, Some(binary)) => Some(UnwindTable::compile(binary)),
            (file, None) => (self.root.candidates(file.path()).iter().flatten())
                .find_map(|candidate| Precompiled::of_assembly(Bytes::map(candidate).ok()?))
                .map(|image| image.unwind_table()),
        }
    }

    /// Our kernel's symbols would give another kernel's frames wrong names. No symbol is at 0.
    pub fn vet_kernel_frames(&self, frames: &mut [u64]) {
        if !self.has_our_kernel {
            frames.fill(0);
        }
    }

    fn process(&mut self, pid: i32) -> &mut Process {
        self.processes.entry(pid.cast_unsigned()).or_default()
    }

    /// The record's name ends in a symbol, and its offset is that symbol's address.
    fn map_kernel(&mut self, name: &[u8], address: u64) {
        let Some(symbol) = name.strip_prefix(KERNEL_IMAGE) else {
            return;
        };
        // Only the first is looked at.
        if !std::mem::replace(&mut self.has_seen_kernel, true) && self.has_our_release {
            let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
            let wanted = format!("{address:016x} T {}", String::from_utf8_lossy(symbol));
            self.has_our_kernel = symbols.lines().any(|line| line == wanted);
        }
    }

    fn file(&self, path: &[u8], build_id: Option<Vec<u8>>) -> Option<Rc<MappedFile>> {
        let is_generated = GENERATED.iter().any(|start| path.starts_with(start));
        (!is_generated).then(|| {
            Rc::new(MappedFile {
                build_id: build_id.or_else(|| self.build_ids.get(path).cloned()),
                path: path.into(),
            })
        })
    }

    fn module(&mut self, file: Rc<MappedFile>) -> ModuleId {
        let next = ModuleId(self.modules.len() as u32);
        *self.modules.entry(file).or_insert_with_key(|file| {
            let path = file.path();
            let (candidates, refusal) = match self.root.candidates(path) {
                Ok(candidates) => (candidates, None),
                Err(refusal) => (Vec::new(), Some(refusal)),
            };
            let mut binaries = (candidates.iter())
                .filter_map(|it| Some((Binary::map(it).ok()?, Owner::from(&it.metadata().ok()?))));
            let in_folders = || {
                file.build_id.as_ref()?;
                self.search.binary(|id| file.has_id(Some(id)))
            };
            let found = binaries.find(|(binary, _)| file.has_id(binary.build_id()));
            let (binary, owner) = found.unzip();
            let root = owner.map_or_else(|| self.root.clone(), |it| self.root.for_paths_of(it));
            let ours = || {
                let may_be =
                    path == Path::new(VDSO) && (file.build_id.is_some() || self.has_our_release);
                may_be
                    .then(own_vdso)?
                    .filter(|it| file.has_id(it.build_id()))
            };
            let binary = binary.or_else(ours).or_else(in_folders).map(Arc::new);
            self.binaries
                .insert(next, (Rc::clone(file), binary.clone()));
            if let Some(binary) = binary.clone() {
                let (path, root, search) = (path.to_owned(), root.clone(), self.search.clone());
                (self.trampolines).add(next, move || Symbolizer::new(binary, &path, root, &search));
            }
            let module = ModuleFile::new(path, binary, root).refused(refusal);
            self.news.push(Message::Module(next, module));
            next
        })
    }
}

impl MappedFile {
    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Without a recorded build id, the name has to do.
    fn has_id(&self, id: Option<&str>) -> bool {
        self.build_id.as_ref().is_none_or(|recorded| {
            let recorded = recorded.iter().fold(String::new(), |mut text, byte| {
                let _ = write!(text, "{byte:02x}");
                text
            });
            // An old perf pads it with zeros.
            let rest = id.and_then(|id| recorded.strip_prefix(id));
            rest.is_some_and(|rest| rest.bytes().all(|digit| digit == b'0'))
        })
    }
}

impl Mapping {
    fn new(
        start: u64,
        length: u64,
        offset: u64,
        file: Option<Rc<MappedFile>>,
        is_code: bool,
    ) -> Self {
        Self {
            end: start.saturating_add(length),
            origin: start.wrapping_sub(offset),
            file,
            is_code,
        }
    }
}

impl Process {
    fn map(&mut self, start: u64, mapping: Mapping) {
        let end = mapping.end;
        let mappings = Rc::make_mut(&mut self.mappings);
        // A lookup takes the nearest start, so a mapping that begins earlier needs no trimming.
        if let Some((_, last)) = mappings.range(..end).next_back()
            && last.end > end
        {
            let tail = last.clone();
            mappings.entry(end).or_insert(tail);
        }
        while let Some((&covered, _)) = mappings.range(start..end).next() {
            mappings.remove(&covered);
        }
        if start < end {
            mappings.insert(start, mapping);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut process = Process::default();
        for (start, length, offset) in [(100, 300, 0), (200, 50, 0), (190, 110, 7), (500, 0, 0)] {
            process.map(start, Mapping::new(start, length, offset, None, true));
        }
        let mappings = process.mappings.iter();
        let mappings: Vec<_> = mappings.map(|(start, it)| (*start, it.origin)).collect();
        assert_eq!(mappings, [(100, 100), (190, 183), (300, 100)]);
    }
}
