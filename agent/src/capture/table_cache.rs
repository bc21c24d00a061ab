//! The folder that keeps unwind tables from run to run. Whatever goes wrong with it, the table is
//! compiled as if there were none.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::TableStore;
use ring::digest::{Context, SHA256};
use rustix::process::{Resource, geteuid, getrlimit};
use tempfile::NamedTempFile;

/// Beyond it, the entries go that have been unused for longest.
const MOST_BYTES: u64 = 128 << 20;
/// A build id can have any length, and a file's name cannot.
const MOST_ID_DIGITS: usize = 64;

/// The folder is made when the first binary is large enough for it.
pub struct TableCache;

/// An entry, by way of the open folder: no change to the folder's path can redirect it.
pub struct Entry {
    folder: File,
    name: String,
}

impl TableStore for TableCache {
    type Key = Entry;

    fn key(&self, build_id: Option<&str>, sources: [&[u8]; 2]) -> Option<Entry> {
        /// Another build may compile other rules.
        static OWN_BUILD: LazyLock<String> = LazyLock::new(|| {
            let own = File::open("/proc/self/exe").ok();
            let own = own.and_then(|file| Binary::map(&file).ok());
            let id = own.as_ref().and_then(Binary::build_id);
            id.unwrap_or(env!("CARGO_PKG_VERSION")).into()
        });
        let folder = open_private(&place()?.join("unwind"))?;
        let mut hash = Context::new(&SHA256);
        for part in [OWN_BUILD.as_bytes()].into_iter().chain(sources) {
            hash.update(&part.len().to_le_bytes());
            hash.update(part);
        }
        let mut name = format!("{:.MOST_ID_DIGITS$}-", build_id.unwrap_or("none"));
        name.extend(hash.finish().as_ref().iter().map(|it| format!("{it:02x}")));
        Some(Entry { folder, name })
    }

    fn load(&self, entry: &Entry) -> Option<Vec<u8>> {
        let (file, mut bytes) = (File::open(entry.folder().join(&entry.name)).ok()?, vec![]);
        (&file).take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        // A folder that is read-only serves all the same.
        let _ = file.set_modified(SystemTime::now());
        Some(bytes)
    }

    fn save(&self, entry: &Entry, bytes: &[u8]) {
        // To write past this limit would be answered with a deadly signal.
        if (getrlimit(Resource::Fsize).current).is_some_and(|limit| limit < bytes.len() as u64) {
            return;
        }
        let write = || {
            let room = MOST_BYTES.checked_sub(bytes.len() as u64);
            shrink(&entry.folder(), room.ok_or(io::ErrorKind::FileTooLarge)?)?;
            let mut file = NamedTempFile::new_in(entry.folder())?;
            file.write_all(bytes)?;
            file.persist(entry.folder().join(&entry.name))?;
            io::Result::Ok(())
        };
        // The next run tries again.
        let _ = write();
    }
}

impl Entry {
    fn folder(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.folder.as_raw_fd()).into()
    }
}

fn place() -> Option<PathBuf> {
    let absolute =
        |name| Some(PathBuf::from(std::env::var_os(name)?)).filter(|it| it.is_absolute());
    if let Some(chosen) = std::env::var_os("AWAITSCOPE_CACHE_DIR") {
        // It fails for an empty path.
        return std::path::absolute(chosen).ok();
    }
    absolute("CACHE_DIRECTORY").or_else(|| {
        let caches =
            absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
        // Under `sudo -E` that is another user's home, where root should leave nothing.
        let owner = caches.ancestors().find_map(|it| it.metadata().ok())?.uid();
        (owner == geteuid().as_raw()).then(|| caches.join("awaitscope"))
    })
}

/// Makes it if need be. `None` if anyone else could have written to it.
fn open_private(path: &Path) -> Option<File> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(path).ok()?;
    let mut options = File::options();
    options.custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW);
    let folder = options.read(true).open(path).ok()?;
    let about = folder.metadata().ok()?;
    (about.uid() == geteuid().as_raw() && about.mode() & 0o077 == 0).then_some(folder)
}

/// Keeps the newest entries that fit into `room`.
fn shrink(folder: &Path, mut room: u64) -> io::Result<()> {
    let describe = |entry: std::fs::DirEntry| {
        let about = entry.metadata().ok()?;
        Some((about.modified().ok()?, about.len(), entry.path()))
    };
    let mut entries: Vec<_> = folder.read_dir()?.flatten().filter_map(describe).collect();
    entries.sort();
    for (_, bytes, path) in entries.into_iter().rev() {
        match room.checked_sub(bytes) {
            Some(left) => room = left,
            // Another agent may have been faster.
            None => drop(std::fs::remove_file(path)),
        }
    }
    Ok(())
}
