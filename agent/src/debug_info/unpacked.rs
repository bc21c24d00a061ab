//! The folder in which compressed debug sections are kept unpacked.

use std::fs::File;
use std::io;

use awaitscope_symbolizer::SectionCache;

use crate::cache::CacheFolder;

const MOST_BYTES: u64 = 1 << 30;

pub struct UnpackedSections(CacheFolder);

impl UnpackedSections {
    pub fn of_user() -> Option<Self> {
        CacheFolder::of_user("sections", MOST_BYTES).map(Self)
    }
}

impl SectionCache for UnpackedSections {
    fn file(
        &self,
        name: &str,
        length: u64,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let folder = self.0.open()?;
        if let Some(file) = folder.find(name)
            && file.metadata()?.len() == length
        {
            return Ok(file);
        }
        // Without the sync, a crash could leave a file of the right length with other bytes.
        folder.add(name, length, |file| {
            fill(file).and_then(|()| file.sync_data())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn files_are_filled_once_within_the_limit_and_only_in_a_private_folder() {
        let home = tempfile::tempdir().unwrap();
        let cache = UnpackedSections(CacheFolder {
            path: home.path().join("a/b"),
            most_bytes: 25,
        });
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
        std::fs::set_permissions(&cache.0.path, Permissions::from_mode(0o777)).unwrap();
        assert_eq!(is_filled("one", 10), None);
    }
}
