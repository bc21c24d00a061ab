//! The table `[http]`, with the files that it names.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::console::cause;
use crate::daemon::config::{Layers, read_text, values};
use crate::daemon::host_name;
use crate::https;

const DEFAULT_PORT: u16 = 7469;
/// Requests are not slowed after a wrong token, so it must be past guessing.
const SHORTEST_TOKEN: usize = 16;

pub struct Settings {
    pub listen: Option<SocketAddr>,
    pub token: Option<String>,
    pub tls: Option<Arc<ServerConfig>>,
    /// The names that requests may know this machine by, in lower case.
    pub hosts: Vec<String>,
    pub max_requests: usize,
    pub max_duration: Duration,
    pub max_response_size: u64,
}

impl Settings {
    pub fn read(layers: &mut Layers<'_>) -> Self {
        let default = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
        let listen = layers
            .get("http.listen", values::address)
            .unwrap_or(Some(default));
        let token_file = layers.path("http.token_file");
        let public = listen.filter(|it| !it.ip().to_canonical().is_loopback());
        if let (Some(address), None) = (public, &token_file) {
            layers.refuse(format_args!(
                "http.listen: other machines may reach {address}, and profiles reveal code; set http.token_file to a file with a secret, or listen on 127.0.0.1"
            ));
        }
        let token = token_file
            .map(|path| token(&path).context("http.token_file"))
            .transpose();
        let tls = tls(
            layers.path("http.tls_certificate").as_deref(),
            layers.path("http.tls_key").as_deref(),
        );
        let mut refuse = |error| layers.refuse(format_args!("{error:#}"));
        let (token, tls) = (token.map_err(&mut refuse), tls.map_err(&mut refuse));
        let mut hosts = layers.list("http.hosts", host);
        hosts.extend(public.map(|_| host_name().to_lowercase()));
        let durations = Duration::from_secs(1)..=Duration::from_secs(3600);
        Self {
            listen,
            token: token.unwrap_or_default(),
            tls: tls.unwrap_or_default(),
            hosts,
            max_requests: (layers.get("http.max_requests", values::number(1..=200))).unwrap_or(16),
            max_duration: (layers.get("http.max_duration", values::duration(durations)))
                .unwrap_or(Duration::from_secs(300)),
            max_response_size: (layers.get("http.max_response_size", values::size(1000)))
                .unwrap_or(32_000_000),
        }
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    let name = values::name(text)
        .ok()
        .filter(|name| name.chars().all(is_plain));
    (name.map(|it| it.trim_end_matches('.').to_lowercase()))
        .ok_or("give a host's name alone, without a scheme or a port")
}

fn contents(path: &Path) -> Result<String> {
    read_text(path).map_err(|error| anyhow!("cannot read {}: {}", path.display(), cause(&error)))
}

fn token(path: &Path) -> Result<String> {
    let token = contents(path)?.trim().to_owned();
    ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|it| it.is_ascii_graphic()),
        "{} must hold one word of at least {SHORTEST_TOKEN} ASCII characters; make one with openssl rand -hex 32",
        path.display()
    );
    Ok(token)
}

fn tls(certificate: Option<&Path>, key: Option<&Path>) -> Result<Option<Arc<ServerConfig>>> {
    let (certificate, key) = match (certificate, key) {
        (None, None) => return Ok(None),
        (Some(certificate), Some(key)) => (certificate, key),
        _ => bail!("http.tls_certificate and http.tls_key go together; give both, or neither"),
    };
    let chain = contents(certificate).context("http.tls_certificate")?;
    let chain = https::certificates(&chain, certificate).context("http.tls_certificate")?;
    let secret = PrivateKeyDer::from_pem_slice(contents(key).context("http.tls_key")?.as_bytes());
    let secret = secret.ok().with_context(|| {
        format!(
            "http.tls_key: {} has no private key; give a PEM file without a password",
            key.display()
        )
    })?;
    let builder = ServerConfig::builder_with_provider(https::crypto())
        .with_safe_default_protocol_versions()?;
    let config = builder
        .with_no_client_auth()
        .with_single_cert(chain, secret);
    let config = config
        .map_err(|error| anyhow!("http.tls_key: {error}; give the key of the first certificate"))?;
    Ok(Some(Arc::new(config)))
}
