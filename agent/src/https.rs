//! What all HTTP clients of the agent have in common.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, ClientCert, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but aws-lc is far larger"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn system_roots() -> Vec<Certificate<'static>> {
    let roots = rustls_native_certs::load_native_certs().certs;
    let owned = |der: &[u8]| Certificate::from_der(der).to_owned();
    roots.iter().map(|der| owned(der)).collect()
}

/// A client that trusts `roots`. The key of `identity` must fit its certificate, or ureq panics.
pub fn client(
    roots: Vec<Certificate<'static>>,
    identity: Option<ClientCert>,
) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .client_cert(identity)
        .unversioned_rustls_crypto_provider(crypto());
    Agent::config_builder()
        .user_agent(concat!("awaitscope/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build())
}

/// Those in `pem`, the text of the file at `path`. There must be one.
pub fn certificates(pem: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|it| !it.is_empty());
    all.with_context(|| format!("{} has no certificate; give a PEM file", path.display()))
}
