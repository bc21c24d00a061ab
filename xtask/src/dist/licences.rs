//! The licences of the Rust packages that are linked in.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{line, output};

/// A list of them all, then each text once, under the packages that come with it.
pub fn of_dependencies() -> Result<String> {
    let targets = "--target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu";
    let linked = output(&mut line(&format!(
        "cargo tree --locked --package awaitscope-perf --edges normal,no-proc-macro --prefix none {targets}"
    )))?;
    let linked: HashSet<_> = linked.lines().collect();
    let platforms = targets.replace("--target", "--filter-platform");
    let metadata = format!("cargo metadata --locked --format-version 1 {platforms}");
    let metadata: Value = serde_json::from_str(&output(&mut line(&metadata))?)?;

    let (mut all, mut texts) = (String::new(), BTreeMap::<_, Vec<_>>::new());
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        // This project's own have their path after that.
        let name = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(&*name) {
            continue;
        }
        let licence = package["license"].as_str();
        let licence = licence.with_context(|| format!("{name} does not name its licence"))?;
        writeln!(all, "{name}: {licence}")?;
        let folder = Path::new(field("manifest_path")).with_file_name("");
        // The sources of a C library are one folder down.
        for text in texts_in(&folder, 1) {
            texts.entry(text).or_default().push(name.clone());
        }
    }
    for (text, mut names) in texts {
        names.dedup();
        write!(all, "\n==== {}\n\n{text}\n", names.join(", "))?;
    }
    Ok(all)
}

fn texts_in(folder: &Path, depth: u32) -> Vec<String> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_ascii_uppercase());
        let starts = ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"];
        let is_licence = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if path.is_dir() && depth > 0 {
            texts.extend(texts_in(&path, depth - 1));
        } else if starts.iter().any(is_licence) && !name.as_encoded_bytes().ends_with(b".RS") {
            texts.extend(fs::read_to_string(path).map(|text| text.trim().into()));
        }
    }
    texts
}
