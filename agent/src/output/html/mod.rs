//! One page that shows the profile, and needs no other file and no network.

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
    "main.js",
];

/// All that comes from the target is inside the data, which is Base64 and so needs no escaping.
pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let data = BASE64_STANDARD.encode(data::pack(shown)?);
    let (style, script) = (joined(STYLES), joined(MODULES));
    let policy = format!(
        "default-src 'none'; script-src '{}'; style-src '{}'; img-src data:; base-uri 'none'; \
         form-action 'none'; require-trusted-types-for 'script'",
        hash(&script),
        hash(&style)
    );
    let scripts = format!(
        "<script id=\"data\" type=\"text/plain\">{data}</script>\n\
         <script type=\"module\">{script}</script>"
    );
    let page = PAGE
        .replacen("{{policy}}", &policy, 1)
        .replacen("<!-- style -->", &format!("<style>{style}</style>"), 1)
        .replacen("<!-- scripts -->", &scripts, 1);
    to.write_all(page.as_bytes())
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
