//! Whom the client of a store trusts, and who it says that it is.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, ClientCert, PrivateKey};
use ureq::typestate::AgentScope;

use super::headers::contents;
use super::settings::Store;
use crate::https;

pub fn client(store: &Store, is_wanted: bool) -> Result<ConfigBuilder<AgentScope>> {
    if !is_wanted {
        ensure!(
            [&store.ca_file, &store.tls_certificate, &store.tls_key]
                .iter()
                .all(|it| it.is_none()),
            "there are files for TLS, but the url starts with http://; make that https://"
        );
        return Ok(https::client(Vec::new(), None));
    }
    let roots = match &store.ca_file {
        Some(file) => owned(&certificates(file)?),
        None => https::system_roots(),
    };
    ensure!(
        !roots.is_empty(),
        "this system trusts no certificates; install ca-certificates, or set ca_file"
    );
    let identity = match (&store.tls_certificate, &store.tls_key) {
        (Some(chain), Some(key)) => Some(identity(chain, key)?),
        (None, None) => None,
        _ => bail!("tls_certificate and tls_key go together; give both, or neither"),
    };
    Ok(https::client(roots, identity))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    https::certificates(&contents(path)?, path)
}

fn owned(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    Vec::from_iter(
        certificates
            .iter()
            .map(|der| Certificate::from_der(der).to_owned()),
    )
}

fn identity(chain_file: &Path, key_file: &Path) -> Result<ClientCert> {
    let (chain, pem) = (certificates(chain_file)?, contents(key_file)?.into_bytes());
    let (chain_file, key_file) = (chain_file.display(), key_file.display());
    let keys = (PrivateKeyDer::from_pem_slice(&pem).ok()).zip(PrivateKey::from_pem(&pem).ok());
    let (der, key) = keys.with_context(|| {
        format!("{key_file} has no private key; give a PEM file without a password")
    })?;
    let identity = ClientCert::new_with_certs(&owned(&chain), key);
    CertifiedKey::from_der(chain, der, &https::crypto()).map_err(|error| {
        anyhow!("{key_file} does not fit {chain_file} ({error}); give an X.509 v3 certificate and its own key")
    })?;
    Ok(identity)
}
