//! A listing as text and as JSON.

use awaitscope_ebpf::Pid;
use serde::Serialize;

use super::listing::{Frame, Listing, Lost, Wait};
use crate::console::{printable, printable_json};

#[derive(Serialize)]
struct Report<'a> {
    pid: u32,
    name: &'a str,
    tasks: u64,
    groups: Vec<Group<'a>>,
    lost: &'a Lost,
}

#[derive(Serialize)]
struct Group<'a> {
    count: u64,
    #[serde(flatten)]
    wait: &'a Wait,
}

pub fn json(pid: Pid, name: &str, listing: &Listing) -> String {
    let groups = listing.groups().into_iter();
    let report = Report {
        pid: pid.0,
        name,
        tasks: listing.total(),
        groups: groups.map(|(wait, count)| Group { count, wait }).collect(),
        lost: &listing.lost,
    };
    printable_json(&serde_json::to_string_pretty(&report).expect("it has no maps")) + "\n"
}

pub fn text(pid: Pid, name: &str, listing: &Listing) -> String {
    let groups = listing.groups();
    let mut lines = vec![format!(
        "{name} ({pid}): {} in {}",
        counted(listing.total(), "suspended task"),
        counted(groups.len() as u64, "group"),
    )];
    for (wait, count) in groups {
        let awaited = wait.awaited.as_ref().map(|name| format!(" {name}"));
        let (tasks, cause) = (counted(count, "task"), &wait.waits_on);
        lines.push(String::new());
        lines.push(format!("{tasks}: [{cause}]{}", awaited.unwrap_or_default()));
        lines.extend(wait.stack.iter().map(line));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn line(frame: &Frame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("    {} ({file}:{line})", frame.function),
        _ => format!("    {}", frame.function),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
