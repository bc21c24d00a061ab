//! Keeps unwind tables from run to run. Whatever goes wrong, a table is compiled as if there were no cache.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::LazyLock;

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::TableStore;
use ring::digest::{Context, SHA256};

use crate::cache::{CacheFolder, OpenFolder};

const MOST_BYTES: u64 = 128 << 20;
/// A build id can have any length, and a file's name cannot.
const MOST_ID_DIGITS: usize = 64;

pub struct TableCache;

pub struct Entry {
    folder: OpenFolder,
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
        let folder = CacheFolder::of_user("unwind", MOST_BYTES)?.open().ok()?;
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
        let (file, mut bytes) = (entry.folder.find(&entry.name)?, Vec::new());
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn save(&self, Entry { folder, name }: &Entry, bytes: &[u8]) {
        // If it fails, the next run tries again.
        let _ = folder.add(name, bytes.len() as u64, |file| file.write_all(bytes));
    }
}
