//! The report, for people and for programs.

use super::finding::{Section, Status};
use crate::console::{printable, printable_json};

const STATUS_WIDTH: usize = 4;
const BOLD: u8 = 1;
const CYAN: u8 = 36;

pub fn json(sections: &[Section], can_record: bool) -> String {
    let report = serde_json::json!({ "can_record": can_record, "sections": sections });
    printable_json(&format!("{report:#}\n"))
}

pub fn text(sections: &[Section], has_colour: bool) -> String {
    let paint = |code: u8, text: &str| match has_colour {
        true => format!("\x1b[{code}m{text}\x1b[0m"),
        false => text.into(),
    };
    let shown = || sections.iter().filter(|section| !section.is_summed_up);
    let names = shown().flat_map(|it| &it.checks).map(|it| it.name.len());
    let width = names.max().unwrap_or(0);
    let mut lines = Vec::new();
    for section in shown() {
        lines.push(paint(BOLD, &printable(&section.title)));
        for (index, finding) in section.checks.iter().enumerate() {
            let (word, colour) = match finding.status {
                Status::Ok => ("ok", 32),
                Status::Unknown => ("?", 35),
                Status::Warning => ("warn", 33),
                Status::Failed => ("FAIL", 31),
            };
            let status = paint(colour, &format!("{word:STATUS_WIDTH$}"));
            let (name, detail) = (finding.name, printable(&finding.detail));
            lines.push(format!("  {status}  {name:width$}  {detail}"));
            // Neighbours that share a remedy have it once.
            let next = section.checks.get(index + 1);
            let is_last = |_: &&String| next.is_none_or(|next| next.remedy != finding.remedy);
            if let Some(remedy) = finding.remedy.as_ref().filter(is_last) {
                let remedy = paint(CYAN, &format!("-> {}", printable(remedy)));
                lines.push(format!("  {:STATUS_WIDTH$}  {remedy}", ""));
            }
        }
        lines.push(String::new());
    }
    lines.push(paint(BOLD, &verdict(sections)));
    lines.join("\n") + "\n"
}

fn verdict(sections: &[Section]) -> String {
    match [Status::Failed, Status::Warning].map(|status| Section::count(sections, status)) {
        [0, 0] => "Recording will work.".into(),
        [0, 1] => "Recording will work, with 1 warning.".into(),
        [0, warnings] => format!("Recording will work, with {warnings} warnings."),
        _ => "Recording will not work: see the lines marked FAIL.".into(),
    }
}
