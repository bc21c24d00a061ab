//! Requests to one store. No error here repeats a header, a secret, or a URL's query.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ureq::Agent;
use ureq::http::header::{DATE, RETRY_AFTER};
use ureq::http::{Request, Uri};

use super::backoff::retry_after;
use super::headers::Headers;
use super::protocol::Protocol;
use super::settings::Store;
use super::tls;
use crate::console::{self, cause};

const MOST_ANSWER_BYTES: u64 = 4 << 20;
const MOST_QUOTED_CHARACTERS: usize = 400;
/// A shorter word is no secret, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 6;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Client {
    pub protocol: &'static dyn Protocol,
    agent: Agent,
    url: Uri,
    /// The URL as logs have it.
    pub shown: String,
    headers: Headers,
}

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
    secrets: Vec<String>,
}

impl Client {
    /// Checks all of `store` that can be checked without a request.
    pub fn new(
        protocol: &'static dyn Protocol,
        url: &str,
        store: &Store,
        timeout: Duration,
    ) -> Result<Self> {
        let table = protocol.name();
        let (url, shown) =
            endpoint(url, protocol.path()).with_context(|| format!("{table}.url"))?;
        let headers = Headers::new(protocol, store).with_context(|| format!("[{table}]"))?;
        let mut config = (tls::client(store, is_tls(&url))
            .with_context(|| format!("[{table}]"))?)
        .http_status_as_error(false)
        // One would hand the headers and the profile to whomever the answer names.
        .max_redirects(0)
        .timeout_global(Some(timeout))
        .input_buffer_size(BUFFER_BYTES)
        .output_buffer_size(BUFFER_BYTES);
        if is_loopback(&url) {
            config = config.proxy(None);
        }
        let agent = config.build().into();
        Ok(Self {
            protocol,
            agent,
            url,
            shown,
            headers,
        })
    }

    pub fn announce(&self) {
        console::say(format_args!("Pushing to {}", self.shown));
        if self.headers.has_credentials() && !is_tls(&self.url) && !is_loopback(&self.url) {
            console::warn("the credentials for it cross the network in the clear; use https://");
        }
    }

    /// An error means that no answer came.
    pub fn post(&self, body: &[u8]) -> Result<Answer> {
        let (headers, mut secrets) = self.headers.read()?;
        let query = self.url.query().into_iter().flat_map(|it| it.split('&'));
        secrets.extend(query.filter_map(|pair| pair.splitn(2, '=').last().map(String::from)));
        let mut request = Request::post(&self.url).body(body)?;
        *request.headers_mut() = headers;

        let (head, answer) = self.agent.run(request).map_err(explain)?.into_parts();
        let header = |name| head.headers.get(name)?.to_str().ok();
        let mut body = Vec::new();
        // The status says what became of the request, whether or not the rest arrives.
        let _ = (answer.into_reader().take(MOST_ANSWER_BYTES)).read_to_end(&mut body);
        Ok(Answer {
            status: head.status.as_u16(),
            retry_after: header(RETRY_AFTER).and_then(|it| retry_after(it, header(DATE))),
            body,
            secrets,
        })
    }
}

impl Answer {
    /// The store's `message` for a log: short, and without what it repeats of the credentials.
    pub fn quote(&self, message: &str) -> String {
        let secrets = self.secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET);
        let hidden = secrets.fold(message.into(), |it: String, secret| it.replace(secret, "…"));
        let words = Vec::from_iter(hidden.split_whitespace()).join(" ");
        words.chars().take(MOST_QUOTED_CHARACTERS).collect()
    }
}

/// The URL of requests, and the same without its query.
fn endpoint(base: &str, path: &str) -> Result<(Uri, String)> {
    const SHAPE: &str = "it is not an HTTP address; write it like https://HOST:PORT";
    let base: Uri = base.parse().ok().context(SHAPE)?;
    let scheme = base
        .scheme_str()
        .filter(|it| ["http", "https"].contains(it));
    let (scheme, authority) = scheme.zip(base.authority()).context(SHAPE)?;
    ensure!(
        !authority.as_str().contains('@'),
        "it has credentials in it; give them as username and password_file"
    );
    let has_good_port = authority.as_str() == authority.host() || authority.port().is_some();
    ensure!(!authority.host().is_empty() && has_good_port, SHAPE);
    let prefix = base.path().trim_end_matches('/');
    let prefix = prefix.strip_suffix(path).unwrap_or(prefix);
    let shown = format!("{scheme}://{authority}{prefix}{path}");
    let query = base.query().map_or(String::new(), |it| format!("?{it}"));
    Ok((format!("{shown}{query}").parse()?, shown))
}

fn is_tls(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

fn explain(error: ureq::Error) -> anyhow::Error {
    let words = match error {
        ureq::Error::Io(error) => cause(&error),
        ureq::Error::Timeout(_) => "no answer came in time".into(),
        ureq::Error::BadUri(_) => "the address is malformed".into(),
        other => other.to_string(),
    };
    match words.contains("peer certificate") {
        true => anyhow!("{words}; check the host's name and ca_file"),
        false => anyhow!(words),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_a_query_is_not_shown() {
        for (base, wanted) in [
            ("http://store:4318", "http://store:4318/v1/p"),
            ("https://store/otlp/", "https://store/otlp/v1/p"),
            ("http://[::1]/v1/p", "http://[::1]/v1/p"),
            ("http://store/?key=secret", "http://store/v1/p"),
        ] {
            let (url, shown) = endpoint(base, "/v1/p").unwrap();
            assert_eq!(
                (&*shown, url.query().is_some()),
                (wanted, base.contains('?'))
            );
        }
        for bad in [
            "store:4318",
            "grpc://store",
            "http://store:99999",
            "http://",
            "",
        ] {
            assert!(endpoint(bad, "/v1/p").is_err(), "{bad}");
        }
    }
}
