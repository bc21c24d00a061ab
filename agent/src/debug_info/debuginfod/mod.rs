//! A debuginfod client that shares its variables and its cache with those of elfutils.
//!
//! It runs on the naming thread, so samples wait for it in memory and none is lost. A server that
//! fails is not asked again, which bounds the wait to one timeout for each.

mod cache;
mod download;
mod interrupts;
mod settings;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use awaitscope_proc::files::open_named;
use awaitscope_symbolizer::{Binary, DebugServer};

use self::cache::Cache;
use self::download::{Downloader, Failure};
use self::interrupts::Interrupts;
pub use self::interrupts::OtherSignals;
use self::settings::{Server, Settings};
use crate::console::{self, cause};

/// In hexadecimal digits. A target chooses its ids.
const LONGEST_ID: usize = 128;

/// The servers in `DEBUGINFOD_URLS`, if it has any.
pub fn from_environment(signals: OtherSignals) -> Result<Option<Arc<dyn DebugServer>>> {
    let Some(Settings {
        servers,
        limits,
        headers,
    }) = Settings::from_environment()?
    else {
        return Ok(None);
    };
    Ok(Some(Arc::new(Shared(Mutex::new(Client {
        servers,
        cache: Cache::open()?,
        downloader: Downloader::new(limits, headers, Interrupts::watch(signals)?),
        asked: HashSet::new(),
    })))))
}

struct Shared(Mutex<Client>);

impl DebugServer for Shared {
    fn fetch(&self, id: &str, purpose: &Path) -> Option<PathBuf> {
        if !(2..=LONGEST_ID).contains(&id.len()) {
            return None;
        }
        let mut client = self.0.lock().ok()?;
        let path = client.cache.path(id);
        let is_cached = open_named(&path).is_some_and(|file| is_debug_file(&file, id));
        (is_cached || client.download(id, purpose)).then_some(path)
    }
}

struct Client {
    /// Those that have not failed.
    servers: Vec<Server>,
    cache: Cache,
    downloader: Downloader,
    asked: HashSet<String>,
}

impl Client {
    /// Whether the file is in the cache afterwards.
    fn download(&mut self, id: &str, purpose: &Path) -> bool {
        if self.servers.is_empty() || self.cache.missed_lately(id) || !self.asked.insert(id.into())
        {
            return false;
        }
        let purpose = purpose.display();
        let names: Vec<_> = self.servers.iter().map(|server| &*server.name).collect();
        console::say(format_args!(
            "Fetching debug info for {purpose} from {}",
            names.join(", ")
        ));
        for server in self.servers.clone() {
            let name = &server.name;
            match self.download_from(&server, id) {
                Ok(()) => return true,
                Err(Failure::Missing) => {}
                Err(Failure::OverLimit(variable)) => {
                    console::warn(format_args!(
                        "the debug info for {purpose} on {name} is over the limit; raise {variable}"
                    ));
                    return false;
                }
                Err(Failure::Server(what)) => {
                    console::warn(format_args!(
                        "debuginfod at {name} is not asked again: {what}; check DEBUGINFOD_URLS"
                    ));
                    self.servers.retain(|other| other.url != server.url);
                    self.cache.note_no_more_misses();
                }
                Err(Failure::Cache(error)) => {
                    console::warn(format_args!(
                        "cannot save debug info in {}: {}; make room, or set DEBUGINFOD_CACHE_PATH",
                        self.cache.folder().display(),
                        cause(&error)
                    ));
                    self.servers.clear();
                    return false;
                }
                Err(Failure::Interrupted) => {
                    console::warn("interrupted, so no more debug info is fetched");
                    self.servers.clear();
                    return false;
                }
            }
        }
        self.cache.note_miss(id);
        false
    }

    fn download_from(&mut self, server: &Server, id: &str) -> Result<(), Failure> {
        let mut draft = self.cache.new_file()?;
        let url = format!("{}/buildid/{id}/debuginfo", server.url);
        self.downloader.get(url, &mut draft.file)?;
        if !is_debug_file(&draft.file, id) {
            return Err(Failure::wrong_file());
        }
        Ok(self.cache.keep(draft, id)?)
    }
}

fn is_debug_file(file: &File, id: &str) -> bool {
    Binary::map(file).is_ok_and(|it| it.debug_id().as_deref() == Some(id) && it.has_debug_info())
}
