//! A .NET process: its version, its diagnostics socket, and where its async callers come from.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use awaitscope_dotnet::assembly::{Assembly, Deployment};
use awaitscope_dotnet::code::ModuleId;
use awaitscope_dotnet::heap::{Heap, LayoutError, Target};
use awaitscope_dotnet::ipc::{Client, IpcError, ProcessInfo};
use awaitscope_proc::Proc;

use super::finding::{Finding, Status};
use super::process::Subject;
use crate::dotnet::globals;
use crate::dotnet::session::FIRST_VERSION_WITH_RECORDS;

const PATIENCE: Duration = Duration::from_secs(5);
const CALLERS: &str = "async callers";

pub fn examine(subject: &Subject, deployment: Deployment) -> Vec<Finding> {
    let info = ask(subject.pid.0);
    let said = info.as_ref().ok().and_then(|info| info.version.clone());
    let runtime = match said.or_else(|| installed_version(subject)) {
        Some(version) => format!(".NET {}", version.split('+').next().unwrap_or_default()),
        None => ".NET".into(),
    };
    let socket = "diagnostics socket";
    let (socket, callers) = match info.map(|info| info.major_version()) {
        Ok(major) => (
            Finding::ok(socket, "answers"),
            callers(subject, deployment, major),
        ),
        Err(error) => (
            Finding::of_error(socket, Status::Warning, error),
            Finding::warning(
                CALLERS,
                "without the socket there are none, nor names of compiled code",
            ),
        ),
    };
    let runtime = Finding::ok("runtime", format_args!("{runtime}, {deployment}"));
    vec![runtime, socket, callers]
}

fn ask(pid: u32) -> Result<ProcessInfo, IpcError> {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let answer = tokio.block_on(async {
        let client = Client::attach(pid).await?.with_timeout(PATIENCE);
        client.process_info().await
    });
    // A thread of it may hang in the target's file system.
    tokio.shutdown_background();
    answer
}

/// A shared runtime's folder is named after it.
fn installed_version(subject: &Subject) -> Option<String> {
    let mut paths = subject.code.iter().map(|mapped| &mapped.path);
    let library =
        paths.find(|it| Deployment::of_library(it) == Some(Deployment::FrameworkDependent))?;
    Some(library.parent()?.file_name()?.to_string_lossy().into())
}

fn callers(subject: &Subject, deployment: Deployment, major: Option<u32>) -> Finding {
    let upgrade = "run it on .NET 8 or later, as Microsoft builds it";
    let Some(major) = major else {
        return Finding::warning(CALLERS, "none: the runtime is too old to say its version")
            .remedy(upgrade);
    };
    if major >= FIRST_VERSION_WITH_RECORDS {
        return Finding::ok(CALLERS, "from the runtime's async profiler");
    }
    if !cfg!(target_arch = "x86_64") {
        return Finding::warning(CALLERS, "none: tasks are read from the heap on x86_64 only")
            .remedy("run it on .NET 11 or later");
    }
    let recognise = || {
        let memory = Proc(subject.pid.0)
            .open("mem")
            .map_err(|_| LayoutError::Unreadable)?;
        let globals = globals(subject.pid, &subject.root, deployment);
        Heap::recognise(
            &Memory(memory),
            major,
            globals.ok_or(LayoutError::Unknown("g_dacTable"))?,
        )
    };
    match recognise() {
        Ok(()) => Finding::ok(
            CALLERS,
            "from the heap, whose version and collector are known",
        ),
        Err(error @ LayoutError::Unreadable) => Finding::of_error(CALLERS, Status::Warning, error),
        Err(error) => Finding::warning(CALLERS, error).remedy(upgrade),
    }
}

struct Memory(File);

impl Target for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.0.read_exact_at(bytes, address).is_ok()
    }

    /// Only a session tells of modules.
    fn assembly(&self, _: ModuleId) -> Option<Arc<Assembly>> {
        None
    }
}
