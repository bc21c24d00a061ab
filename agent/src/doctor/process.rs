//! One process: whether it can be read, and where it lives.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use awaitscope_dotnet::assembly::Deployment;
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use awaitscope_symbolizer::DebugSearch;

use super::finding::{Finding, Section, Status};
use super::{binaries, runtime};
use crate::dotnet::{Recognition, is_assembly, is_code_heap};
use crate::jit;
use crate::target::{self, Root};

const NAMESPACES: [(&str, &str); 4] = [
    ("pid", "PID"),
    ("mnt", "mount"),
    ("user", "user"),
    ("time", "time"),
];

/// A process that can be read.
pub struct Subject {
    pub pid: Pid,
    pub root: Arc<Root>,
    /// Its executable mappings.
    pub code: Vec<MappedFile>,
    pub dotnet: Option<Deployment>,
    program: Option<PathBuf>,
}

impl Subject {
    fn read(pid: Pid) -> Result<Self> {
        target::exit_handle(pid)?;
        let regions = target::regions(pid).map_err(|error| target::unreadable(pid, &error))?;
        ensure!(!regions.is_empty(), target::without_user_code(pid));
        let code = regions.into_iter().filter(|region| region.executable);
        let code: Vec<_> = code.map(|region| region.mapped).collect();
        let mut recognition = Recognition::default();
        code.iter().for_each(|mapped| recognition.note(mapped));
        Ok(Self {
            pid,
            root: Arc::new(Root::of(pid)),
            code,
            dotnet: recognition.deployment(pid),
            program: Proc(pid.0).link("exe").ok(),
        })
    }

    /// One mapping of each file with code in it, the program first.
    pub fn files(&self) -> Vec<&MappedFile> {
        let is_file = |mapped: &&MappedFile| {
            let is_dotnets = is_code_heap(mapped) || is_assembly(mapped);
            mapped.file.inode != 0 && !is_dotnets && !jit::is_dump(&mapped.path)
        };
        let mut files: Vec<_> = self.code.iter().filter(is_file).collect();
        files.sort_by_key(|it| (!self.is_program(it), &it.path, it.file.inode));
        files.dedup_by_key(|it| it.file);
        files
    }

    pub fn is_program(&self, mapped: &MappedFile) -> bool {
        self.program.as_ref() == Some(&mapped.path)
    }

    pub fn open(&self, mapped: &MappedFile) -> Option<File> {
        self.root.open_mapped(self.pid, mapped)
    }
}

/// Where the file was, if it has been deleted.
pub fn former_path(mapped: &MappedFile) -> Option<&Path> {
    let path = mapped.path.as_os_str().as_bytes();
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)")?).as_ref())
}

pub fn examine(pid: Pid, search: &DebugSearch) -> Vec<Section> {
    let section = |title, checks| Section::new("process", title, checks);
    let unread = |finding| vec![section(format!("Process {pid}"), vec![finding])];
    if target::check_proc().is_err() {
        return unread(Finding::unknown("access", "with this /proc"));
    }
    let subject = match Subject::read(pid) {
        Ok(subject) => subject,
        Err(error) => return unread(Finding::of_error("access", Status::Failed, error)),
    };
    let mut checks = vec![access(pid), namespaces(pid)];
    checks.extend(runtime::examine(&subject));
    let mut sections = vec![section(
        format!("Process {pid} ({})", target::name(pid)),
        checks,
    )];
    sections.extend(binaries::examine(&subject, search));
    sections
}

/// `CAP_PERFMON` may open a process's list of mappings, and nothing else of it.
fn access(pid: Pid) -> Finding {
    let process = Proc(pid.0);
    let user = process.status().ok().and_then(|it| it.numbers("Uid").pop());
    match (
        process.find("root").and_then(|_| process.descriptors()),
        user,
    ) {
        (Err(error), _) => {
            Finding::of_error("access", Status::Warning, target::unreadable(pid, &error))
        }
        (_, Some(user)) => Finding::ok("access", format_args!("readable; it runs as user {user}")),
        (_, None) => Finding::unknown("access", "because it has just ended"),
    }
}

fn namespaces(pid: Pid) -> Finding {
    let mut own = Vec::new();
    for (link, name) in NAMESPACES {
        let of = |process: Proc| process.link(&format!("ns/{link}"));
        match (of(Proc::own()), of(Proc(pid.0))) {
            (Ok(ours), Ok(its)) if ours != its => own.push(name),
            (Ok(_), Err(_)) => return Finding::unknown("namespaces", "without CAP_SYS_PTRACE"),
            _ => {}
        }
    }
    let ids = Proc(pid.0).status().map(|it| it.numbers("NSpid"));
    let detail = match (own.join(", "), &ids.unwrap_or_default()[..]) {
        (own, _) if own.is_empty() => "the same as awaitscope's".into(),
        (own, [_, .., inner]) => format!("its own: {own}; there it is process {inner}"),
        (own, _) => format!("its own: {own}"),
    };
    Finding::ok("namespaces", detail)
}
