//! The paths that the agent writes to. A profile shows the app's code, so each is private to its
//! owner, and no other user has a say in where it leads.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::LazyLock;

use awaitscope_proc::files::{self, Found, Rights, Start};
use rustix::fs::{Mode, mkdirat};
use rustix::io::Errno;
use rustix::process::geteuid;
use tempfile::TempDir;

const FOLDER_MODE: u32 = 0o700;
/// In a user namespace, the owner of what belongs to those outside, root among them.
const UNMAPPED: u32 = 65534;

/// The user and the group of whoever typed `sudo`.
pub fn sudo_user() -> Option<(u32, Option<u32>)> {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    let user = id("SUDO_UID").filter(|_| geteuid().is_root())?;
    Some((user, id("SUDO_GID")))
}

/// Whether `user` is root, or the one that the agent works for.
pub fn is_trusted(user: u32) -> bool {
    static HAS_UNMAPPED: LazyLock<bool> = LazyLock::new(|| {
        let map = fs::read_to_string("/proc/self/uid_map");
        map.is_ok_and(|map| !map.contains(&u32::MAX.to_string()))
    });
    user == 0
        || user == geteuid().as_raw()
        || sudo_user().is_some_and(|(sudo, _)| sudo == user)
        || user == UNMAPPED && *HAS_UNMAPPED
}

/// The error for what another user has put in the way.
pub fn planted(what: &str, user: u32) -> io::Error {
    let text = format!("{what} belongs to user {user}");
    io::Error::new(ErrorKind::PermissionDenied, text)
}

pub fn find(path: &Path) -> io::Result<Found> {
    files::find(Start::Named, path, Rights::own())
}

/// Another user's link is followed only to that user's own folder, which could as well be in its place.
pub fn find_folder(path: &Path) -> io::Result<Found> {
    let folder = find(path)?;
    let is_foreign = |&&user: &&u32| !is_trusted(user) && user != folder.metadata().uid();
    match folder.link_owners().iter().find(is_foreign) {
        Some(&user) => Err(planted("a link on the way", user)),
        None if folder.metadata().is_dir() => Ok(folder),
        None => Err(Errno::NOTDIR.into()),
    }
}

/// A folder for files that are read again later. What is missing of it is made.
pub fn make_folder(path: &Path) -> io::Result<Found> {
    reach(&std::path::absolute(path)?, true)
}

/// Fails where [`make_folder`] would refuse, and makes nothing.
pub fn vet_folder(path: &Path) -> io::Result<()> {
    match reach(&std::path::absolute(path)?, false) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn reach(path: &Path, makes: bool) -> io::Result<Found> {
    let Some(parent) = path.parent() else {
        return find_folder(path);
    };
    let parent = reach(parent, makes)?;
    let (folder, is_new) = match (find_folder(path), path.file_name()) {
        (Err(error), Some(name)) if makes && error.kind() == ErrorKind::NotFound => {
            match mkdirat(&parent, name, Mode::from_raw_mode(FOLDER_MODE)) {
                Ok(()) | Err(Errno::EXIST) => (find_folder(path)?, true),
                Err(errno) => return Err(errno.into()),
            }
        }
        (found, _) => (found?, false),
    };
    let at = folder.metadata();
    // Anyone can be the first to take a name in /tmp.
    if !is_trusted(at.uid()) && parent.metadata().mode() & 0o002 != 0 {
        return Err(planted(&path.display().to_string(), at.uid()));
    }
    if is_new && at.mode() & 0o777 != FOLDER_MODE {
        close_if_ours(&folder);
    }
    Ok(folder)
}

/// Makes a folder private, unless it is shared or holds what others use.
pub fn close_if_ours(folder: &Found) {
    let is_own = |at: &fs::Metadata| at.uid() == geteuid().as_raw();
    let is_private = |entry: io::Result<fs::DirEntry>| {
        (entry.and_then(|it| it.metadata())).is_ok_and(|at| is_own(&at) && at.mode() & 0o077 == 0)
    };
    let at = folder.metadata();
    let is_shared = Mode::from_raw_mode(at.mode()).contains(Mode::SVTX);
    // It cannot be listed if the umask has taken that right from its owner.
    let mut entries = fs::read_dir(folder.path()).into_iter().flatten();
    if is_own(at) && !is_shared && entries.all(is_private) {
        // If it fails, the files in it are still private.
        let _ = fs::set_permissions(folder.path(), Permissions::from_mode(FOLDER_MODE));
    }
}

/// Makes a new file private, whatever the umask. Some file systems have no modes.
pub fn close_file(file: &fs::File) {
    let _ = file.set_permissions(Permissions::from_mode(0o600));
}

pub fn temporary_folder() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(FOLDER_MODE));
    builder.prefix("awaitscope-").tempdir()
}
