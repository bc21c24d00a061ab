//! The folder in which compressed debug sections are kept unpacked.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use awaitscope_symbolizer::SectionCache;
use tempfile::NamedTempFile;

/// Past this, the files that were used longest ago are deleted.
const MOST_BYTES: u64 = 1 << 30;

pub struct UnpackedSections {
    folder: PathBuf,
    most_bytes: u64,
}

impl UnpackedSections {
    /// The folder is made when it is first needed.
    pub fn of_user() -> Option<Self> {
        let variable =
            |name| Some(PathBuf::from(std::env::var_os(name)?)).filter(|it| it.is_absolute());
        let caches =
            || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let own = variable("CACHE_DIRECTORY").or_else(|| Some(caches()?.join("awaitscope")))?;
        Some(Self {
            folder: own.join("sections"),
            most_bytes: MOST_BYTES,
        })
    }

    /// Whoever can write to it could choose the names in a profile.
    fn open_folder(&self) -> io::Result<File> {
        let user = rustix::process::geteuid().as_raw();
        // Under `sudo -E`, root must leave nothing of its own in a user's home.
        let nearest = self.folder.ancestors().find_map(|it| it.metadata().ok());
        if nearest.is_some_and(|it| it.uid() == user) {
            (DirBuilder::new().recursive(true).mode(0o700)).create(&self.folder)?;
        }
        let folder = File::open(&self.folder)?;
        let at = folder.metadata()?;
        match at.uid() == user && at.mode() & 0o077 == 0 {
            true => Ok(folder),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    fn make_room(&self, folder: &Path, length: u64) -> io::Result<()> {
        let files = folder.read_dir()?.filter_map(|entry| {
            let (path, at) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).ok()?;
            Some((at.modified().ok()?, at.len(), path))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        let kept = if length > self.most_bytes { 0 } else { length };
        let mut bytes = kept + files.iter().map(|(_, length, _)| length).sum::<u64>();
        for (_, length, path) in files {
            if bytes > self.most_bytes && std::fs::remove_file(path).is_ok() {
                bytes -= length;
            }
        }
        // The disk may be the app's too.
        let disk = rustix::fs::statvfs(folder)?;
        match disk.f_bavail.saturating_mul(disk.f_frsize) / 10 >= length {
            true => Ok(()),
            false => Err(io::ErrorKind::StorageFull.into()),
        }
    }
}

impl SectionCache for UnpackedSections {
    fn file(
        &self,
        name: &str,
        length: u64,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let held = self.open_folder()?;
        let folder = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
        if let Ok(file) = File::open(folder.join(name))
            && file.metadata()?.len() == length
        {
            // On a read-only disk nothing is deleted either.
            let _ = file.set_modified(SystemTime::now());
            return Ok(file);
        }
        self.make_room(&folder, length)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        fill(file.as_file_mut())?;
        if length > self.most_bytes {
            return Ok(file.into_file());
        }
        // Or a crash could leave a file of the right length with other bytes.
        file.as_file().sync_data()?;
        Ok(file.persist(folder.join(name))?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn files_are_filled_once_within_the_limit_and_only_in_a_private_folder() {
        let home = tempfile::tempdir().unwrap();
        let cache = UnpackedSections {
            folder: home.path().join("a/b"),
            most_bytes: 25,
        };
        let is_filled = |name, length| {
            let mut is_filled = false;
            let mut fill = |file: &mut File| {
                is_filled = true;
                file.write_all(&vec![7; length])?;
                file.set_modified(SystemTime::now())
            };
            let file = cache.file(name, length as u64, &mut fill).ok()?;
            assert_eq!(file.metadata().unwrap().len(), length as u64);
            Some(is_filled)
        };
        for (name, length, expected) in [
            ("one", 10, true),
            ("two", 10, true),
            ("one", 10, false),
            ("three", 10, true),
            ("one", 10, false),
            ("two", 10, true),
            ("large", 30, true),
            ("large", 30, true),
        ] {
            assert_eq!(is_filled(name, length), Some(expected), "{name}");
        }
        std::fs::set_permissions(&cache.folder, Permissions::from_mode(0o777)).unwrap();
        assert_eq!(is_filled("one", 10), None);
    }
}
