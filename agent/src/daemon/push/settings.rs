//! The tables `[push]`, `[pyroscope]` and `[otlp]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::client::Client;
use super::otlp::Otlp;
use super::protocol::Protocol;
use super::pyroscope::Pyroscope;
use crate::console;
use crate::daemon::claim::{Claim, Purpose};
use crate::daemon::config::{Layers, values};

const SECOND: Duration = Duration::from_secs(1);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_SPOOL_SIZE: u64 = 64_000_000;
const SPOOL: Purpose = ("spool", "push.spool_directory");

pub struct Settings {
    pub(super) interval: Duration,
    pub(super) spool_size: u64,
    pub(super) stores: Vec<Client>,
    spool_directory: Option<PathBuf>,
    /// The user has not named the folder, so the daemon does without it if it must.
    is_default: bool,
}

/// One store's table, but for its URL.
#[derive(Default, PartialEq)]
pub struct Store {
    pub timeout: Option<Duration>,
    pub tenant: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub header_files: BTreeMap<String, PathBuf>,
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

impl Settings {
    /// Unless it is given a folder, the spool is in that of the `history`.
    pub fn read(layers: &mut Layers<'_>, history: Option<&Path>) -> Self {
        let interval = layers.get("push.interval", values::duration(SECOND..=60 * SECOND));
        let spool_size = layers.get("push.spool_size", values::size(16 << 10));
        let directory = layers.path_or_off("push.spool_directory");
        let stores = [&Pyroscope as &dyn Protocol, &Otlp].map(|it| client(layers, it));
        Self {
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            spool_size: spool_size.unwrap_or(DEFAULT_SPOOL_SIZE),
            stores: stores.into_iter().flatten().collect(),
            is_default: directory.is_none(),
            spool_directory: directory.unwrap_or_else(|| history.map(|it| it.join("spool"))),
        }
    }

    pub fn check(&self) -> Result<()> {
        let named = self.folder().filter(|_| !self.is_default);
        named.map_or(Ok(()), |path| Claim::check(path, SPOOL))
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        (self.spool_directory.as_deref()).filter(|_| !self.stores.is_empty())
    }

    pub(super) fn open(&self) -> Result<Option<Claim>> {
        match self
            .folder()
            .map(|path| Claim::take(path, SPOOL))
            .transpose()
        {
            Err(error) if self.is_default => {
                console::warn(format_args!(
                    "unsent profiles wait in memory alone: {error}"
                ));
                Ok(None)
            }
            opened => opened,
        }
    }
}

fn client(layers: &mut Layers<'_>, protocol: &'static dyn Protocol) -> Option<Client> {
    let table = protocol.name();
    let url = layers.get(&format!("{table}.url"), |text| {
        anyhow::Ok(text.trim().to_owned())
    });
    let store = Store::read(layers, table);
    if url.is_none() && store != Store::default() {
        layers.refuse(format_args!(
            "[{table}] has settings, but no url; give one, or url = \"off\""
        ));
    }
    let url = url.filter(|it| !matches!(&**it, "" | "off"))?;
    let client = Client::new(
        protocol,
        &url,
        &store,
        store.timeout.unwrap_or(DEFAULT_TIMEOUT),
    );
    client
        .map_err(|error| layers.refuse(format_args!("{error:#}")))
        .ok()
}

impl Store {
    fn read(layers: &mut Layers<'_>, table: &str) -> Self {
        let key = |name: &str| format!("{table}.{name}");
        Self {
            timeout: layers.get(&key("timeout"), values::duration(SECOND..=300 * SECOND)),
            tenant: layers.get(&key("tenant"), values::name),
            headers: layers.map(&key("headers")),
            header_files: layers.path_map(&key("header_files")),
            token_file: layers.path(&key("token_file")),
            username: layers.get(&key("username"), values::name),
            password_file: layers.path(&key("password_file")),
            ca_file: layers.path(&key("ca_file")),
            tls_certificate: layers.path(&key("tls_certificate")),
            tls_key: layers.path(&key("tls_key")),
        }
    }
}
