//! Processes of other JITs than .NET's, which name their code in a perf map or a jitdump.
//!
//! **Strategy.** From the first code that a process generates, a thread of its own looks at these files
//! every 50 ms: a perf map has no times, so the time of reading is all that dates its lines. The
//! naming thread holds the process's stacks until it has ended, because writers have buffers.
//!
//! **Gaps.** A forked child has no names for the code that it inherits.

mod engine;
mod follower;
mod names;
mod source;
mod writer;

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_stitch::LogicalStack;

pub use self::engine::Engine;
pub use self::names::{JitNames, Sources};
pub use self::source::Source;
pub use self::writer::{Writer, is_dump};

/// What the naming thread needs to know of a sample whose process generates code.
#[derive(Clone)]
pub struct Sampled {
    pub names: Arc<JitNames>,
    /// Those of the stack's steps in their order, then those of the physical stack, if it has one.
    pub addresses: Vec<u64>,
}

/// What one program has shown of a JIT so far.
#[derive(Default)]
pub struct Watch {
    /// When the program was executed, if that was seen.
    executed: u64,
    engine: Engine,
    has_code: bool,
    names: Option<Arc<JitNames>>,
}

impl Watch {
    pub fn executed(time: u64) -> Self {
        let mut watch = Self::default();
        watch.executed = time;
        watch
    }

    /// Most children run another program at once, so their files are not looked for before a sample.
    pub fn forked(&self) -> Self {
        let mut child = Self::default();
        (child.engine, child.has_code) = (self.engine, self.has_code);
        child
    }

    /// Takes an executable mapping. Returns whether it is a reason to [`follow`](Self::follow).
    pub fn note(&mut self, mapped: &MappedFile) -> bool {
        self.engine = self.engine.or(Engine::of(&mapped.path));
        is_dump(&mapped.path) || self.names.is_none() && may_be_generated(mapped)
    }

    pub fn follow(&mut self, pid: Pid, mapped: &MappedFile) {
        self.names(Some(pid)).add_dump(mapped);
    }

    /// There is no `pid` if it may be another's by now.
    pub fn sampled<'a>(
        &mut self,
        pid: Option<Pid>,
        stacks: impl Iterator<Item = &'a LogicalStack>,
    ) -> Option<Sampled> {
        self.has_code.then(|| {
            let mut addresses = Vec::new();
            for stack in stacks {
                stack.clone().map(|address| addresses.push(address));
            }
            let (engine, names) = (self.engine, self.names(pid));
            names.set_engine(engine);
            Sampled {
                names: Arc::clone(names),
                addresses,
            }
        })
    }

    pub fn has_code(&self) -> bool {
        self.has_code
    }

    fn names(&mut self, pid: Option<Pid>) -> &Arc<JitNames> {
        self.has_code = true;
        self.names.get_or_insert_with(|| {
            let writer = pid.and_then(|pid| Writer::of(pid, self.executed));
            let names = Arc::new(JitNames::live(writer));
            follower::follow(&names);
            names
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(names) = &self.names {
            names.retire();
        }
    }
}

/// A JIT that never has code writable and executable at once maps a memfd or a deleted file twice.
pub fn may_be_generated(mapped: &MappedFile) -> bool {
    let path = mapped.path.as_os_str().as_bytes();
    let is_kernels = [&b"[vdso]"[..], b"[vsyscall]", b"[uprobes]"].contains(&path);
    let has_no_file = mapped.file.inode == 0 || path.ends_with(b" (deleted)");
    has_no_file && !is_kernels && !crate::dotnet::is_code_heap(mapped)
}
