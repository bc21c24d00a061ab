//! Finds the very file that a process has mapped, which its path may no longer lead to.
//!
//! That file is read whatever the process's rights are by now. Each candidate is compared with the
//! mapping before it is opened.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Access, Found, Rights, Start};
use rustix::fs::{major, minor};

use super::{Root, regions};

impl Root {
    /// The file behind a mapping of `pid`, even if it has been deleted or replaced since.
    pub fn open_mapped(&self, pid: Pid, mapped: &MappedFile) -> Option<File> {
        let through = |link: &str| open_if(find_link(pid, link)?, mapped, |_| true);
        // A process can have an `O_PATH` descriptor of a file that it may not read.
        let may_read = |found: &Found| self.rights.allow(found, Access::Read);
        let through_descriptor = |link: String| open_if(find_link(pid, &link)?, mapped, may_read);
        // The first needs CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN.
        through(&mapping_link(mapped))
            .or_else(|| self.open_by_path(mapped))
            .or_else(|| through("exe"))
            .or_else(|| links_to(pid, mapped).find_map(through_descriptor))
    }

    /// The file behind a mapping, if it is still at its path. That needs no process.
    pub fn open_by_path(&self, mapped: &MappedFile) -> Option<File> {
        let open = |start, path| {
            let is_vouched_for = |found: &Found| {
                // The kernel's path has no links, so only a mount can lead it to another file.
                found.link_owners().is_empty() && !self.may_have_mounted()
                    || files::find(start, path, &self.rights).is_ok_and(|judged| {
                        is_same(&judged, found) && judged.permits(Access::Read).is_ok()
                    })
            };
            let found = files::find(start, path, Rights::own()).ok()?;
            open_if(found, mapped, is_vouched_for)
        };
        let mut spellings = self.spellings(&mapped.path);
        (spellings.find_map(|path| open(self.start(), path)))
            // A process that ended unseen may have left the root that it inherited.
            .or_else(|| open(Start::Inside(None), &mapped.path))
    }

    /// The file at `path`, if the process has it mapped.
    pub(super) fn open_if_mapped(&self, path: &Path) -> Option<File> {
        let (pid, start) = self.process?;
        let inode = self.find(path).ok()?.metadata().ino();
        let mut all = regions(pid).ok()?.into_iter().map(|region| region.mapped);
        let mapped = all.find(|it| it.file.inode == inode)?;
        let file = self.open_mapped(pid, &mapped)?;
        (Proc(pid.0).start_ticks().ok()? == start).then_some(file)
    }
}

/// What a link in `/proc/PID` leads to.
pub fn find_link(pid: Pid, link: &str) -> Option<Found> {
    Proc(pid.0).find(link).and_then(Found::new).ok()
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

/// Opens `found` if it is the file behind `mapped`. The inode is not enough: each tmpfs counts from
/// 1, so two containers have the same numbers.
fn open_if(
    found: Found,
    mapped: &MappedFile,
    is_vouched_for: impl FnOnce(&Found) -> bool,
) -> Option<File> {
    let at = found.metadata();
    let device = (major(at.dev()), minor(at.dev()));
    // Overlays, btrfs and their like report one made-up device, and map another.
    let may_map_another = || device.0 == 0 && found.file_system() != Some(libc::TMPFS_MAGIC as u32);
    let is_behind = at.ino() == mapped.file.inode
        && (device == mapped.file.device || may_map_another() && is_vouched_for(&found));
    is_behind.then(|| found.read().ok()?)?
}

fn is_same(one: &Found, other: &Found) -> bool {
    let inode = |it: &Found| (it.metadata().dev(), it.metadata().ino());
    inode(one) == inode(other)
}
