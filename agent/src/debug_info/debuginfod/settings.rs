//! The `DEBUGINFOD_` variables.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ureq::http::{HeaderName, HeaderValue, Uri};

use crate::console::{self, cause};

const DEFAULT_TIMEOUT_SECONDS: u64 = 90;
/// elfutils has no limit by default, but then an endless answer would fill the disk.
const DEFAULT_SIZE: u64 = 8 << 30;

pub type Headers = Vec<(HeaderName, HeaderValue)>;

pub struct Settings {
    pub servers: Vec<Server>,
    pub limits: Limits,
    pub headers: Headers,
}

#[derive(Clone, Debug)]
pub struct Server {
    /// Without a slash at its end.
    pub url: String,
    /// For messages: without any password.
    pub name: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each 100 KiB.
    pub timeout: Duration,
    /// For a whole file, as is `size`.
    pub time: Duration,
    pub size: u64,
}

impl Settings {
    /// `None` without a server.
    pub fn from_environment() -> Result<Option<Self>> {
        let urls = std::env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        let servers = servers(&urls.to_string_lossy(), console::warn);
        if servers.is_empty() {
            return Ok(None);
        }
        let seconds = |name, default| limit(name, default).map(Duration::from_secs);
        Ok(Some(Self {
            servers,
            limits: Limits {
                timeout: seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)?,
                time: seconds("DEBUGINFOD_MAXTIME", u64::MAX)?,
                size: limit("DEBUGINFOD_MAXSIZE", DEFAULT_SIZE)?,
            },
            headers: headers()?,
        }))
    }
}

/// Zero or less means no limit.
fn limit(name: &str, default: u64) -> Result<u64> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    match text.to_string_lossy().trim().parse::<i64>() {
        Ok(number @ 1..) => Ok(number.cast_unsigned()),
        Ok(_) => Ok(u64::MAX),
        Err(_) => Err(anyhow!(
            "{name} is {text:?}; set it to a whole number, or unset it"
        )),
    }
}

fn servers(urls: &str, mut warn: impl FnMut(String)) -> Vec<Server> {
    let (mut servers, mut needs_signatures) = (Vec::<Server>::new(), false);
    for word in urls.split_whitespace() {
        if let Some(policy) = word.strip_prefix("ima:") {
            needs_signatures = policy == "enforcing";
            continue;
        }
        match Server::parse(word) {
            Some(Server { name, .. }) if needs_signatures => warn(format!(
                "debuginfod at {name} is not asked, because awaitscope cannot check IMA signatures; put ima:ignore before it in DEBUGINFOD_URLS"
            )),
            Some(server) if servers.iter().any(|known| known.url == server.url) => {}
            Some(server) => servers.push(server),
            None => warn(format!(
                "{} in DEBUGINFOD_URLS is not an http or https URL; name a local folder with --debug-dir",
                word.rsplit('@').next().unwrap_or(word)
            )),
        }
    }
    servers
}

impl Server {
    fn parse(word: &str) -> Option<Self> {
        let (scheme, rest) = word.split_once("://").unwrap_or(("http", word));
        let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
        let parsed: Uri = url.parse().ok()?;
        let host = parsed.authority()?.as_str().rsplit('@').next()?;
        matches!(scheme, "http" | "https").then(|| Self {
            name: format!("{scheme}://{host}"),
            url,
        })
    }
}

fn headers() -> Result<Headers> {
    let Some(path) = std::env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|it| !it.is_empty()) else {
        return Ok(Headers::new());
    };
    let text = std::fs::read_to_string(&path).map_err(|error| {
        let (path, cause) = (path.display(), cause(&error));
        anyhow!("cannot read {path}: {cause}; correct DEBUGINFOD_HEADERS_FILE, or unset it")
    })?;
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let headers: Option<_> = lines.map(parse).collect();
    headers.with_context(|| {
        format!(
            "{} has a line that is no HTTP header; write each as Name: value",
            path.display()
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn urls_are_read_as_elfutils_reads_them() {
        let mut warnings = Vec::new();
        let servers = super::servers(
            " https://me:secret@a.test/x/ localhost:8002\nima:enforcing http://b.test ima:ignore \
             file:///debug http://localhost:8002/",
            |warning| warnings.push(warning),
        );
        let servers: Vec<_> = servers.iter().map(|it| [&*it.url, &*it.name]).collect();
        assert_eq!(
            servers,
            [
                ["https://me:secret@a.test/x", "https://a.test"],
                ["http://localhost:8002"; 2]
            ]
        );
        assert!(warnings.len() == 2 && warnings[0].contains("b.test"));
        assert!(warnings[1].starts_with("file:///debug"));
    }
}
