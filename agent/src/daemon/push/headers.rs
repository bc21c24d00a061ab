//! The headers of a store's requests. No error here repeats a value.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::protocol::Protocol;
use super::settings::Store;
use crate::console::cause;
use crate::daemon::config::read_text;

const TENANT: &str = "x-scope-orgid";
const OF_THE_BODY: [&str; 4] = [
    "content-type",
    "content-encoding",
    "content-length",
    "transfer-encoding",
];

pub struct Headers {
    fixed: HeaderMap,
    /// Each file is read for each request, since secrets are rotated.
    from_files: Vec<(HeaderName, Form, PathBuf)>,
}

/// How a file's content becomes a header's value.
enum Form {
    Plain,
    Bearer,
    /// With the user's name.
    Basic(String),
}

impl Headers {
    pub fn new(protocol: &dyn Protocol, store: &Store) -> Result<Self> {
        let mut fixed = HeaderMap::new();
        for (name, text) in &store.headers {
            let name = header_name(name)?;
            let value = sensitive(text.trim());
            let value = value.with_context(|| {
                format!("the header {name} is not one line of ASCII; correct its value")
            })?;
            fixed.append(name, value);
        }
        if let Some(tenant) = &store.tenant {
            let mut value =
                sensitive(tenant).context("tenant is not one line of ASCII; correct it")?;
            value.set_sensitive(false);
            fixed.append(TENANT, value);
        }
        for &(name, value) in protocol.headers() {
            fixed.append(name, HeaderValue::from_static(value));
        }
        let mut from_files = Vec::new();
        for (name, file) in &store.header_files {
            from_files.push((header_name(name)?, Form::Plain, file.clone()));
        }
        from_files.extend(
            match (&store.token_file, &store.username, &store.password_file) {
                (None, None, None) => None,
                (Some(file), None, None) => Some((AUTHORIZATION, Form::Bearer, file.clone())),
                (None, Some(user), Some(file)) => {
                    Some((AUTHORIZATION, Form::Basic(user.clone()), file.clone()))
                }
                _ => bail!("set either token_file, or both username and password_file"),
            },
        );
        let headers = Self { fixed, from_files };
        let (all, _) = headers.read()?;
        if let Some(name) = all
            .keys()
            .find(|name| all.get_all(*name).iter().count() > 1)
        {
            bail!("two settings give the header {name}; keep one of them");
        }
        Ok(headers)
    }

    pub fn has_credentials(&self) -> bool {
        !self.from_files.is_empty() || self.fixed.contains_key(AUTHORIZATION)
    }

    /// Those of one request, and the words in them that no log may have.
    pub fn read(&self) -> Result<(HeaderMap, Vec<String>)> {
        let (mut headers, mut secrets) = (self.fixed.clone(), Vec::new());
        for (name, form, file) in &self.from_files {
            let secret = contents(file)?.trim().to_owned();
            let value = sensitive(&match form {
                Form::Plain => secret.clone(),
                Form::Bearer => format!("Bearer {secret}"),
                Form::Basic(user) => format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("{user}:{secret}"))
                ),
            });
            let is_line = !secret.is_empty() && !secret.contains(char::is_control);
            let value = value.filter(|_| is_line).with_context(|| {
                format!(
                    "{} is not one line of ASCII; write only the secret into it",
                    file.display()
                )
            })?;
            headers.append(name, value);
            secrets.push(secret);
        }
        let given = headers.values().filter(|it| it.is_sensitive());
        let last_words = given.filter_map(|it| it.to_str().ok()?.rsplit(' ').next());
        secrets.extend(last_words.map(String::from));
        Ok((headers, secrets))
    }
}

fn header_name(name: &str) -> Result<HeaderName> {
    let name = HeaderName::try_from(name).ok();
    let name = name.context(
        "a header's name has more than letters, digits and hyphens; write Name = \"value\"",
    )?;
    ensure!(
        !OF_THE_BODY.contains(&name.as_str()),
        "the protocol sets the header {name}; leave it out"
    );
    Ok(name)
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text)
        .ok()
        .filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

pub fn contents(path: &Path) -> Result<String> {
    let name = path.display();
    // A pipe can be read only once, and can block.
    let is_special = path.metadata().is_ok_and(|it| !it.is_file());
    ensure!(!is_special, "{name} is not a regular file; name one");
    read_text(path).map_err(|error| anyhow!("cannot read {name}: {}", cause(&error)))
}
