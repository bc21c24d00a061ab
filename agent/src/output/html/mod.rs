//! One page that shows the profile, and needs no other file. A saved one needs no network either.

pub mod data;
mod ownership;
mod slices;

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

use super::Shown;

macro_rules! web {
    ($($name:literal),* $(,)?) => {
        [$(include_str!(concat!("../../../web/", $name))),*]
    };
}

const PAGE: &str = include_str!("../../../web/page.html");
const STYLES: &[&str] = &web!["theme.css", "layout.css"];
/// Each comes after those that it imports.
const MODULES: &[&str] = &web![
    "data.js",
    "calls.js",
    "weights.js",
    "search.js",
    "tree.js",
    "format.js",
    "dom.js",
    "theme.js",
    "paint.js",
    "labels.js",
    "layout.js",
    "graph.js",
    "strip.js",
    "legend.js",
    "table.js",
    "details.js",
    "header.js",
    "picker.js",
    "notices.js",
    "controls.js",
    "viewer.js",
];

const LIVE_PARTS: &str = include_str!("../../../web/live/parts.html");
const LIVE_STYLES: &[&str] = &web!["live/live.css"];
const LIVE_MODULES: &[&str] = &web![
    "live/token.js",
    "live/api.js",
    "live/address.js",
    "live/targets.js",
    "live/times.js",
    "live/history.js",
    "live/downloads.js",
    "live/tasks.js",
    "live/session.js",
    "live/main.js",
];

/// All that comes from the target is inside the data, which is Base64 and so needs no escaping.
pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let data = BASE64_STANDARD.encode(data::pack(shown)?);
    let data = format!("<script id=\"data\" type=\"text/plain\">{data}</script>\n");
    let page = assemble(&[], &web!["main.js"], "'none'", ("<!-- data -->", &data));
    to.write_all(page.as_bytes())
}

/// The page without data, which asks the daemon's API for it.
pub fn live() -> String {
    let parts = ("<!-- live -->", LIVE_PARTS);
    assemble(LIVE_STYLES, LIVE_MODULES, "'self'", parts)
}

/// What both pages have, with these styles and modules. `content` takes the place of its `mark`.
fn assemble(
    styles: &[&str],
    modules: &[&str],
    may_ask: &str,
    (mark, content): (&str, &str),
) -> String {
    let style = joined(STYLES) + &joined(styles);
    let script = joined(MODULES) + &joined(modules);
    let policy = format!(
        "default-src 'none'; script-src '{}'; style-src '{}'; img-src data:; connect-src {may_ask}; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        hash(&script),
        hash(&style)
    );
    let script = format!("<script type=\"module\">{script}</script>");
    PAGE.replacen("{{policy}}", &policy, 1)
        .replacen("<!-- style -->", &format!("<style>{style}</style>"), 1)
        .replacen("<!-- script -->", &script, 1)
        .replacen(mark, content, 1)
}

/// Without their imports the modules are one. Lines end as the browser will hash them.
fn joined(files: &[&str]) -> String {
    let mut is_import = false;
    let lines = files.iter().flat_map(|file| file.lines()).filter(|line| {
        let is_dropped = is_import || line.starts_with("import ");
        is_import = is_dropped && !line.ends_with(';');
        !is_dropped
    });
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn hash(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    format!("sha256-{}", BASE64_STANDARD.encode(hash))
}
