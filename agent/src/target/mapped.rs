//! Finds the very file that a process has mapped, which its path may no longer lead to.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use rustix::fs::{fstatfs, major, minor};

use super::{Root, open_link, open_regular};

impl Root {
    /// The file behind a mapping of `pid`, even if it has been deleted or replaced since.
    pub fn open_mapped(&self, pid: Pid, mapped: &MappedFile) -> Option<File> {
        let through = |link: &str| open_link(pid, link).filter(|file| is_behind(file, mapped));
        // The first needs CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN.
        through(&mapping_link(mapped))
            .or_else(|| self.open_by_path(mapped))
            .or_else(|| through("exe"))
            .or_else(|| links_to(pid, mapped).find_map(|link| through(&link)))
    }

    /// The file behind a mapping, if it is still at its path. That needs no process.
    pub fn open_by_path(&self, mapped: &MappedFile) -> Option<File> {
        let same = |file: &File| is_behind(file, mapped);
        // `/proc` gives the paths of a chroot as they are outside it.
        (self.open_inside(&mapped.path).filter(same))
            .or_else(|| open_regular(&mapped.path).filter(same))
    }
}

/// The name in `/proc/PID` of the link to the file.
pub fn mapping_link(mapped: &MappedFile) -> String {
    let range = &mapped.addresses;
    format!("map_files/{:x}-{:x}", range.start, range.end)
}

/// The names in `/proc/PID` of the descriptors that may be of the file, if it has no path.
pub fn links_to(pid: Pid, mapped: &MappedFile) -> impl Iterator<Item = String> {
    let is_deleted = mapped.path.as_os_str().as_bytes().ends_with(b" (deleted)");
    let descriptors = is_deleted.then(|| Proc(pid.0).descriptors().ok());
    let descriptors = descriptors.flatten().into_iter().flatten();
    descriptors.filter_map(|(name, path)| (path == mapped.path).then_some(name))
}

/// The inode is not enough: each tmpfs counts from 1, so two containers have the same numbers.
fn is_behind(file: &File, mapped: &MappedFile) -> bool {
    // Overlays, btrfs and their like report one made-up device, and map another.
    let may_map_another =
        |device| major(device) == 0 && fstatfs(file).is_ok_and(|at| at.f_type != libc::TMPFS_MAGIC);
    file.metadata().is_ok_and(|at| {
        let device = (major(at.dev()), minor(at.dev()));
        at.ino() == mapped.file.inode && (device == mapped.file.device || may_map_another(at.dev()))
    })
}
