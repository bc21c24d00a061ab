//! From nothing to a flame graph of the example service.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};

use crate::shell::{announce, as_root, command, run, target};
use crate::{build, setup};

const TOP_STACKS: usize = 5;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn show() -> Result<()> {
    setup::packages(&[setup::C_COMPILER])?;
    build::release()?;
    let target = target()?;
    let (graph, folded) = (target.join("demo.html"), target.join("demo.folded"));

    announce("Starting the example service, and load for it on loopback");
    let mut shop = Running(
        command(target.join("service/shop"))
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let address = shop
        .0
        .stdout
        .take()
        .and_then(|printed| BufReader::new(printed).lines().next());
    let address = address.context("the example service did not start")??;
    let _load = Running(
        command(target.join("service/shop-load"))
            .arg(address)
            .spawn()?,
    );

    announce("Recording it for 5 seconds, as root");
    let mut record = as_root();
    record
        .arg(target.join("release/awaitscope"))
        .args(["record", "-d", "5", "-F", "499"]);
    run(record
        .arg("-p")
        .arg(shop.0.id().to_string())
        .arg("-o")
        .arg(&graph)
        .arg("-o")
        .arg(&folded))?;

    println!("\nTop stacks:");
    for (share, stack) in top_stacks(&std::fs::read_to_string(folded)?) {
        println!("{share:5.1}%  {stack}");
    }
    println!("\nOpen the flame graph in a browser: {}", graph.display());
    Ok(())
}

/// The service's own frames where a stack has any, and else its root, with their share in percent.
fn top_stacks(folded: &str) -> Vec<(f64, String)> {
    let mut counts = std::collections::BTreeMap::<String, f64>::new();
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let own: Vec<_> = stack
            .split(';')
            .filter(|frame| frame.starts_with("shop::"))
            .collect();
        let shown = match own.len() {
            0 => format!("{};...", stack.split(';').next().unwrap_or_default()),
            _ => own.join(";"),
        };
        *counts.entry(shown).or_default() += count.parse().unwrap_or(0.0);
    }
    let total: f64 = counts.values().sum();
    let mut shares: Vec<_> = counts
        .into_iter()
        .map(|(stack, count)| (100.0 * count / total, stack))
        .collect();
    shares.sort_by(|one, other| other.0.total_cmp(&one.0));
    shares.truncate(TOP_STACKS);
    shares
}
