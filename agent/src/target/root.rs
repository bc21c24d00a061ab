//! Opens files as a process would: in its container or chroot, and with its rights.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use awaitscope_dotnet::symbols;
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Found, Refusal, Rights, Start};
use awaitscope_symbolizer::Files;

static OWN: LazyLock<Option<Place>> = LazyLock::new(|| Place::of(Proc::own()));

/// A device and an inode number.
type Inode = (u64, u64);

/// What decides where a process's paths lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Place {
    root: Inode,
    mounts: Inode,
    /// `None` on a kernel without user namespaces.
    users: Option<Inode>,
}

impl Place {
    fn of(process: Proc) -> Option<Self> {
        let inode = |link| process.metadata(link).ok().map(|at| (at.dev(), at.ino()));
        Some(Self {
            root: inode("root")?,
            mounts: inode("ns/mnt")?,
            users: inode("ns/user"),
        })
    }
}

#[derive(Debug)]
struct Folder {
    handle: OwnedFd,
    /// `/proc` gives the paths of a chroot as they are outside it.
    outside: PathBuf,
}

/// A process's root folder and rights, by default the agent's. It stays usable after the process
/// has ended.
#[derive(Clone, Debug)]
pub struct Root {
    /// `None` for the agent's. A descriptor for each process would run into the limit.
    folder: Option<Arc<Folder>>,
    place: Option<Place>,
    pub(super) rights: Arc<Rights>,
    /// The process may have given up the rights unseen.
    is_stale: bool,
    /// With its start, if this is the root of one process alone.
    pub(super) process: Option<(Pid, u64)>,
    /// For a recording: a file of the same name in one of these goes first.
    beside: Vec<PathBuf>,
}

/// The processes for which the search for a binary's debug info ends alike, and so need be done once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Audience(Who);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Who {
    AllIn(Option<Inode>),
    Alike(Option<Place>, Arc<Rights>),
}

/// The user and the group of a file.
#[derive(Clone, Copy)]
pub struct Owner(u32, u32);

impl From<&Metadata> for Owner {
    fn from(file: &Metadata) -> Self {
        Self(file.uid(), file.gid())
    }
}

impl Default for Root {
    fn default() -> Self {
        Self {
            folder: None,
            place: *OWN,
            rights: Rights::own().clone().into(),
            is_stale: false,
            process: None,
            beside: Vec::new(),
        }
    }
}

impl Root {
    /// That of `pid`. What cannot be read of it is the agent's folder, and anyone's rights.
    pub fn of(pid: Pid) -> Self {
        let process = Proc(pid.0);
        let rights = Rights::of(process).unwrap_or_else(|_| Rights::of_anyone());
        Self {
            rights: rights.into(),
            process: process.start_ticks().ok().map(|start| (pid, start)),
            ..Self::default().moved(process).unwrap_or_default()
        }
    }

    /// Makes `root` that of `pid`, which can change its folder and its ids at any time. Returns
    /// whether it is in another place now, or `None` if it is gone.
    pub fn follow(root: &mut Arc<Self>, pid: Pid) -> Option<bool> {
        let (moved, rights) = (root.moved(Proc(pid.0)), Rights::of(Proc(pid.0)).ok()?);
        let has_moved = moved.is_some();
        if has_moved || rights != *root.rights {
            *root = Arc::new(Self {
                rights: rights.into(),
                ..moved.unwrap_or_else(|| Self::clone(root))
            });
        }
        Some(has_moved)
    }

    /// The mount namespace of `pid`, unless this root is the agent's. When its last process ends, all
    /// mounts below the root go, unless this is open. It keeps volumes busy, so close it soon.
    pub fn hold_mounts(&self, pid: Pid) -> Option<File> {
        self.folder.as_ref()?;
        Proc(pid.0).open("ns/mnt").ok()
    }

    /// This with the place of `process`, if that is another.
    fn moved(&self, process: Proc) -> Option<Self> {
        let place = Some(Place::of(process)?);
        if place == self.place {
            return None;
        }
        let open = || {
            let (handle, outside) = (process.find("root").ok()?, process.link("root").ok()?);
            // Or one place's folder could pass for another's.
            (Place::of(process) == place).then(|| Arc::new(Folder { handle, outside }))
        };
        Some(Self {
            folder: if place == *OWN { None } else { Some(open()?) },
            place,
            ..self.clone()
        })
    }

    /// The agent's own root, for a recorded process whose files may have been copied into `folders`.
    pub fn beside(folders: Vec<PathBuf>) -> Self {
        Self {
            beside: folders,
            ..Self::default().stale()
        }
    }

    /// For a process that is gone, and may have changed its ids since it was last seen.
    pub fn stale(&self) -> Self {
        Self {
            is_stale: true,
            ..self.clone()
        }
    }

    /// For the paths that a file gives. In place of stale privileges, they get its owner's rights.
    pub fn for_paths_of(self: &Arc<Self>, Owner(user, group): Owner) -> Arc<Self> {
        let is_others = user != 0 && user != self.rights.user();
        match self.is_stale && self.rights.is_privileged() && is_others {
            true => Arc::new(Self {
                rights: Rights::of_user(user, group).into(),
                ..Self::clone(self)
            }),
            false => Arc::clone(self),
        }
    }

    /// Who may share the names that this root gives the binary at `path`. A debug file is matched
    /// by an id, which anyone can copy.
    pub fn audience(&self, path: &Path) -> Audience {
        // Only root has a say in the system's folders, and the vDSO's debug file is there too.
        let is_roots = is_of_system(path) || path.is_relative();
        Audience(match is_roots && !self.may_have_mounted() {
            true => Who::AllIn(self.place.map(|it| it.root)),
            false => Who::Alike(self.place, Arc::clone(&self.rights)),
        })
    }

    /// In a user namespace, anyone can.
    pub(super) fn may_have_mounted(&self) -> bool {
        self.place.map(|it| it.users) != OWN.map(|it| it.users)
    }

    /// The files that may be the one at `path`, the likeliest first.
    pub fn candidates(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        let beside = (self.beside.iter()).filter_map(|folder| Some(folder.join(path.file_name()?)));
        let beside = beside.map(|path| files::open(Start::Named, &path, &self.rights));
        let inside = self.spellings(path).map(|path| {
            files::open(self.start(), path, &self.rights)
                .or_else(|refusal| self.open_if_mapped(path).map(Some).ok_or(refusal))
        });
        let (mut files, mut refusal) = (Vec::new(), None);
        for opened in beside.chain(inside) {
            match opened {
                Ok(file) => files.extend(file),
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        let refusal = refusal.filter(|_| files.is_empty());
        refusal.map_or(Ok(files), Err)
    }

    /// What is at `path`. [`Found::permits`] tells whether the process may use it.
    pub fn find(&self, path: &Path) -> io::Result<Found> {
        files::find(self.start(), path, &self.rights)
    }

    pub(super) fn start(&self) -> Start<'_> {
        Start::Inside(self.folder.as_ref().map(|it| it.handle.as_fd()))
    }

    /// What `path` can mean inside. A relative one means nothing: it is not known from where.
    pub(super) fn spellings<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        let chroot = self.folder.as_ref().map(|it| &it.outside);
        let chroot = chroot.filter(|outside| outside.parent().is_some());
        let inside = chroot.and_then(|outside| path.strip_prefix(outside).ok());
        inside.into_iter().chain(path.is_absolute().then_some(path))
    }
}

impl Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        self.candidates(path).unwrap_or_default()
    }

    fn try_open(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        self.candidates(path)
    }
}

impl symbols::Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        self.candidates(path).unwrap_or_default()
    }

    fn try_open(&self, path: &Path) -> Result<Vec<File>, Refusal> {
        self.candidates(path)
    }
}

/// Whether the distribution has most likely built it.
pub fn is_of_system(path: &Path) -> bool {
    let folders = [
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/usr/bin",
        "/usr/sbin",
        "/bin",
        "/sbin",
    ];
    folders.iter().any(|folder| path.starts_with(folder))
}
