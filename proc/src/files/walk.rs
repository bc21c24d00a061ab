//! Follows a path one name at a time, as the kernel would for another process.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2, readlinkat};
use rustix::io::Errno;

use super::found::{PROC, Way};
use super::{Access, Found, Refusal, Rights};

/// Names in a path, with those of its links. It bounds the work and the open descriptors.
pub(super) const MOST_STEPS: usize = 256;
const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Where a path starts, and how far it can lead.
#[derive(Clone, Copy, Debug)]
pub enum Start<'a> {
    /// In a process's root, by default our own. No `..` and no link leads out of it, and the links
    /// of `/proc` lead nowhere.
    Inside(Option<BorrowedFd<'a>>),
    /// As for any program: the user has named the path.
    Named,
}

/// What is at `path`, even if `rights` do not reach it: [`Found::permits`] tells.
///
/// A privileged process is not led by another user's link to where that user could not go.
pub fn find(start: Start<'_>, path: &Path, rights: &Rights) -> io::Result<Found> {
    let is_own = rights == Rights::own();
    let plain = ResolveFlags::NO_SYMLINKS;
    let (from, resolve) = match start {
        Start::Inside(Some(root)) => (root, plain | ResolveFlags::IN_ROOT),
        Start::Inside(None) if path.is_relative() => {
            return find(start, &Path::new("/").join(path), rights);
        }
        _ => (CWD, plain),
    };
    match openat2(from, path, FIND, Mode::empty(), resolve) {
        Ok(handle) if is_own => return Found::new(handle),
        Err(errno @ (Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG)) => {
            return Err(errno.into());
        }
        _ => {}
    }
    let mut walk = Walk {
        start,
        rights,
        above: Vec::new(),
        here: start.folder(path)?,
        way: Way::default(),
        names: Vec::new(),
    };
    let judge = (!is_own).then(|| (rights.clone(), Refusal::Closed(rights.user())));
    walk.way.judges.extend(judge);
    walk.put_first(path);
    for _ in 0..=MOST_STEPS {
        let Some(name) = walk.names.pop() else {
            walk.here.way = walk.way;
            return Ok(walk.here);
        };
        walk.step(&name)?;
    }
    Err(Errno::LOOP.into())
}

impl Start<'_> {
    fn folder(self, path: &Path) -> io::Result<Found> {
        Found::new(match self {
            Self::Inside(Some(root)) => root.try_clone_to_owned()?,
            Self::Named if path.is_relative() => openat(CWD, ".", FIND, Mode::empty())?,
            _ => openat(CWD, "/", FIND, Mode::empty())?,
        })
    }
}

struct Walk<'a> {
    start: Start<'a>,
    rights: &'a Rights,
    /// `..` goes back along these, so it does not help to move a folder meanwhile.
    above: Vec<Found>,
    here: Found,
    way: Way,
    /// The next one last.
    names: Vec<OsString>,
}

impl Walk<'_> {
    fn put_first(&mut self, path: &Path) {
        let names = path.iter().rev().filter(|&it| it != "/" && it != ".");
        self.names.extend(names.map(OsStr::to_owned));
    }

    fn step(&mut self, name: &OsStr) -> io::Result<()> {
        if !self.here.metadata().is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        self.way.refusal = self.way.judge(&self.here, Access::Search);
        self.way.ends_in_descriptor = false;
        if name == ".." {
            match (self.above.pop(), self.start) {
                (Some(parent), _) => self.here = parent,
                (None, Start::Named) => self.here = self.look_up(name, FIND)?,
                (None, Start::Inside(_)) => {}
            }
            return Ok(());
        }
        let next = self.look_up(name, FIND | OFlags::NOFOLLOW)?;
        if !next.metadata().is_symlink() {
            self.above.push(std::mem::replace(&mut self.here, next));
        } else if next.file_system() != Some(PROC) {
            self.follow(&next)?;
        } else if let Start::Named = self.start {
            self.here = self.look_up(name, FIND)?;
            self.above.clear();
            self.way.ends_in_descriptor = true;
        } else {
            // It would lead to this process, or into another's root.
            return Err(Errno::NOENT.into());
        }
        Ok(())
    }

    fn look_up(&self, name: &OsStr, flags: OFlags) -> io::Result<Found> {
        Found::new(openat(&self.here, name, flags, Mode::empty())?)
    }

    fn follow(&mut self, link: &Found) -> io::Result<()> {
        let (owner, group) = (link.metadata().uid(), link.metadata().gid());
        let is_new = !self.way.link_owners.contains(&owner);
        if self.rights.is_privileged() && is_new && owner != 0 && owner != self.rights.user() {
            let judge = (Rights::of_user(owner, group), Refusal::Link(owner));
            self.way.judges.push(judge);
        }
        self.way.link_owners.push(owner);
        let text = readlinkat(link, "", Vec::new())?;
        let path = Path::new(OsStr::from_bytes(text.as_bytes()));
        if path.is_absolute() {
            self.here = self.start.folder(path)?;
            self.above.clear();
        }
        self.put_first(path);
        Ok(())
    }
}
