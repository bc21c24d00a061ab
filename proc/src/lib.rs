//! Reads a process through `/proc`.
//!
//! `/proc/PID` shows what the main thread has. Once that has ended it has no memory, files, root or
//! namespaces, though the process runs on. So all of those are read through a thread that lives.
//!
//! ```
//! let own = awaitscope_proc::Proc::own();
//! assert_eq!(own.link("cwd")?, std::env::current_dir()?);
//! # Ok::<(), std::io::Error>(())
//! ```

mod clock;
pub mod files;
pub mod memory;
mod text;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub use clock::{ClockOffset, thread_cpu_time};
pub use text::{Environment, Status};

/// How often the threads are listed while each of them ends before it is read.
const MOST_ROUNDS: usize = 16;

/// A process, by its id in this process's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proc(pub u32);

impl Proc {
    /// This process.
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Every process that `/proc` shows.
    pub fn all() -> impl Iterator<Item = Self> {
        numbers_in("/proc").map(Self)
    }

    /// Whether the ids in `/proc` are those of this process's PID namespace.
    pub fn ids_are_ours() -> bool {
        // The field has one id for each namespace from that of `/proc` down to ours.
        let status = fs::read("/proc/self/status").map(Status::from);
        status.is_ok_and(|status| status.numbers("NStgid").len() <= 1)
    }

    /// The content of a file such as `maps`.
    pub fn read(self, name: &str) -> io::Result<Vec<u8>> {
        self.through_live_thread(|folder| fs::read(folder.join(name)))
    }

    /// Opens a file such as `mem`. It stays usable when the thread that it was opened through ends.
    pub fn open(self, name: &str) -> io::Result<fs::File> {
        self.through_live_thread(|folder| fs::File::open(folder.join(name)))
    }

    /// Where a link such as `exe` points, as text.
    pub fn link(self, name: &str) -> io::Result<PathBuf> {
        self.through_link(name, |link| fs::read_link(link))
    }

    /// An `O_PATH` descriptor of what a link such as `root`, `fd/3` or `map_files/…` points at.
    pub fn find(self, name: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        self.through_link(name, |link| {
            Ok(rustix::fs::open(link, flags, Mode::empty())?)
        })
    }

    /// The metadata of what a link points at.
    pub fn metadata(self, name: &str) -> io::Result<fs::Metadata> {
        self.through_link(name, |link| fs::metadata(link))
    }

    /// Each open file: the name of its link, such as `fd/3`, and where that points.
    pub fn descriptors(self) -> io::Result<Vec<(String, PathBuf)>> {
        self.through_live_thread(|folder| {
            let describe = |entry: fs::DirEntry| {
                let name = format!("fd/{}", entry.file_name().display());
                Some((name, fs::read_link(entry.path()).ok()?))
            };
            let entries = fs::read_dir(folder.join("fd"))?;
            Ok(entries.flatten().filter_map(describe).collect())
        })
    }

    /// The environment that it was started with.
    pub fn environment(self) -> io::Result<Environment> {
        self.read("environ").map(Environment::from)
    }

    /// The main thread's status, which keeps the process's name and ids after that thread's end.
    pub fn status(self) -> io::Result<Status> {
        fs::read(self.folder().join("status")).map(Status::from)
    }

    /// The main thread's name. The status has it too, but with escapes.
    pub fn name(self) -> io::Result<String> {
        let name = fs::read(self.folder().join("comm"))?;
        Ok(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into())
    }

    /// Its parent, if `/proc` shows that.
    pub fn parent(self) -> Option<Self> {
        let parent = self.status().ok()?.numbers("PPid").pop();
        parent.filter(|&id| id != 0).map(Self)
    }

    /// When it was started, in clock ticks since the boot.
    pub fn start_ticks(self) -> io::Result<u64> {
        let stat = fs::read(self.folder().join("stat"))?;
        text::start_ticks(&stat).ok_or_else(|| ErrorKind::InvalidData.into())
    }

    /// The names of its threads.
    pub fn thread_names(self) -> impl Iterator<Item = Vec<u8>> {
        self.threads().filter_map(move |thread| {
            let name = fs::read(self.folder().join(format!("task/{thread}/comm")));
            Some(name.ok()?.trim_ascii_end().into())
        })
    }

    /// The id of its oldest thread that has not ended.
    pub fn live_thread(self) -> Option<u32> {
        let main = self.lives(self.0).then_some(self.0);
        main.or_else(|| self.threads().find(|&thread| self.lives(thread)))
    }

    /// Whether it is gone, or all its threads have let go of its memory on their way out.
    pub fn has_ended(self) -> bool {
        self.live_thread().is_none()
    }

    fn folder(self) -> PathBuf {
        format!("/proc/{}", self.0).into()
    }

    /// The ids of its threads, oldest first.
    pub fn threads(self) -> impl Iterator<Item = u32> {
        numbers_in(self.folder().join("task"))
    }

    /// A thread that ends gives up its memory before all else. One that is hidden counts as alive.
    fn lives(self, thread: u32) -> bool {
        match fs::read(self.folder().join(format!("task/{thread}/statm"))) {
            Ok(sizes) => !sizes.starts_with(b"0 "),
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        }
    }

    /// A link is there or not, so a success needs no second look.
    fn through_link<T>(self, name: &str, follow: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let follow = |folder: &Path| follow(&folder.join(name));
        match follow(&self.folder()) {
            Err(_) if !self.has_ended() => self.through_live_thread(follow),
            result => result,
        }
    }

    /// What `read` gets from the folder of a thread that outlives the reading. If there is none,
    /// what it gets from a process that has ended.
    fn through_live_thread<T>(self, read: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let attempt = |thread| {
            // Not listed, but there; and only it has `map_files`.
            let result = read(&Self(thread).folder());
            self.lives(thread).then_some(result)
        };
        let others = std::iter::from_fn(|| self.live_thread()).take(MOST_ROUNDS);
        let result = std::iter::once(self.0).chain(others).find_map(attempt);
        result.unwrap_or_else(|| read(&self.folder()))
    }
}

fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
