//! The data set that the page shows. `agent/web/data.js` reads it, and `docs/html.md` has the layout.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::encoding::encode_varint;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::ownership::Ownership;
use super::slices::{self, Row};
use crate::cli::Stacks;
use crate::console::printable;
use crate::naming::unnamed;
use crate::output::{Figures, Recording, Shown};
use crate::profile::{About, Flags, Frame, Kind, Profile, StackId, Thread};
use crate::worst::Worst;

const FLAG_BITS: u32 = 4;

type Set<T> = IndexSet<T, FxBuildHasher>;

/// Only what a sample refers to is written, so a filter leaves no trace of the rest.
#[derive(Default)]
struct Packer<'a> {
    frames: Set<&'a Frame>,
    numbers: Vec<u8>,
}

pub fn pack(shown: Shown<'_>) -> io::Result<Vec<u8>> {
    let mut packer = Packer::default();
    let sides = std::iter::once(shown).chain(shown.base.map(Recording::shown));
    let recordings = Vec::from_iter(sides.map(|side| packer.recording(side)));

    let mut paths = Set::from_iter([""]);
    let frames = Vec::from_iter(packer.frames.iter().map(|frame| {
        let [module, file] = [&frame.module, &frame.file]
            .map(|path| paths.insert_full(path.as_deref().unwrap_or_default()).0);
        let line = frame.line.unwrap_or(0);
        json!([printable(&frame.name), kind(frame.kind), module, file, line])
    }));
    let view = shown.profile.view;
    let stacks = match view.stacks {
        Stacks::Logical => "logical",
        Stacks::Physical => "physical",
    };
    let head = json!({
        "first": { "mode": shown.about.scale.mode, "stacks": stacks, "lines": view.lines },
        "paths": Vec::from_iter(paths.into_iter().map(printable)),
        "frames": frames,
        "recordings": recordings,
    });

    let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
    packed.write_all(format!("{head}\n").as_bytes())?;
    packed.write_all(&packer.numbers)?;
    packed.finish()
}

impl<'a> Packer<'a> {
    /// Writes its numbers, and returns its facts.
    fn recording(&mut self, shown: Shown<'a>) -> Value {
        let (profile, about, stats) = (shown.profile, shown.about, shown.stats);
        let sliced = slices::cut(profile.samples(), about.duration, about.scale.period);
        let (renumbered, node_count) = self.nodes(profile, &sliced.rows);
        let mut threads = Set::default();
        for row in &sliced.rows {
            let stack = |id: StackId| u64::from(renumbered[id.0 as usize]);
            self.put([
                row.time,
                threads.insert_full(row.thread).0 as u64,
                row.activity as u64,
                stack(row.logical),
                stack(row.physical),
                row.weight,
            ]);
        }
        let start = about.start.duration_since(UNIX_EPOCH);
        let waits_lost = stats.waits.waits_lost_by.values().copied();
        json!({
            "title": printable(subject(about)),
            "summary": printable(&about.summary),
            "mode": profile.recorded.mode,
            "isJoined": profile.recorded.stacks == Stacks::Logical,
            "notes": notes(shown),
            "warnings": warnings(shown),
            "start": start.unwrap_or(Duration::ZERO).as_secs_f64() * 1000.0,
            "duration": sliced.duration,
            "period": about.scale.period.as_secs_f64() * 1e9,
            "slice": sliced.slice,
            "slices": sliced.count(),
            "samples": stats.samples,
            "lost": stats.lost,
            "waitsLost": waits_lost.fold(0, u64::saturating_add),
            "threads": Vec::from_iter(threads.iter().map(|&id| thread(profile.thread(id)))),
            "nodeCount": node_count,
            "rowCount": sliced.rows.len(),
        })
    }

    /// Writes the nodes of the stacks of `rows`. Returns the new number of each stack, and the last.
    fn nodes(&mut self, profile: &'a Profile, rows: &[Row]) -> (Vec<u32>, u32) {
        let mut is_used = vec![false; profile.nodes().len() + 1];
        for mut stack in rows.iter().flat_map(|row| [row.logical, row.physical]) {
            while !std::mem::replace(&mut is_used[stack.0 as usize], true) {
                stack = profile.tree.leaf(stack).map_or(stack, |node| node.caller);
            }
        }
        let ownership = Ownership::of(profile.frames());
        let mut frames = vec![None; profile.frames().len()];
        let (mut renumbered, mut count) = (vec![0; is_used.len()], 0);
        for (id, node) in (1..).zip(profile.nodes()).filter(|(id, _)| is_used[*id]) {
            count += 1;
            renumbered[id] = count;
            let (frame, is_library) = *frames[node.frame.0 as usize].get_or_insert_with(|| {
                let frame = profile.frame(node.frame);
                let number = self.frames.insert_full(frame).0 as u64;
                (number, ownership.is_library(frame))
            });
            let is_library = is_library.unwrap_or(node.flags.has(Flags::LIBRARY));
            let others = Flags::WAITING | Flags::SPAWNED | Flags::CLOSURE;
            let flags = Flags(node.flags.0 & others.0) | Flags::LIBRARY.when(is_library);
            let distance = count - renumbered[node.caller.0 as usize];
            self.put([
                u64::from(distance),
                (frame << FLAG_BITS) | u64::from(flags.0),
            ]);
        }
        (renumbered, count)
    }

    fn put<const N: usize>(&mut self, numbers: [u64; N]) {
        for number in numbers {
            encode_varint(number, &mut self.numbers);
        }
    }
}

/// The title without its mode, which the page can change.
fn subject(about: &About) -> &str {
    let rest = about.title.strip_prefix(about.scale.mode.title());
    let subject = rest.and_then(|rest| rest.strip_prefix(" of ").or(rest.strip_prefix(" in ")));
    subject.unwrap_or(&about.title)
}

fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::Native => "native",
        Kind::Managed => "managed",
        Kind::Kernel => "kernel",
        Kind::Marker => "marker",
    }
}

fn thread(thread: &Thread) -> Value {
    json!({
        "pid": thread.process.pid,
        "process": printable(&thread.process.name),
        "tid": (thread.id != 0).then_some(thread.id),
        "name": printable(&thread.name),
    })
}

fn notes(Shown { profile, stats, .. }: Shown<'_>) -> Vec<String> {
    let worst = Figures::of(profile, stats).worst;
    let notes = (profile.notes.iter().cloned())
        .chain(unnamed::advice(profile))
        .chain(stats.cost())
        .chain(worst.iter().flat_map(Worst::lines));
    notes.map(|note| printable(&note)).collect()
}

fn warnings(shown: Shown<'_>) -> Vec<String> {
    let problems = shown.profile.problems.iter();
    let problems = problems.map(|problem| format!("names or lines are missing for {problem}"));
    let warnings = shown.warnings().into_iter().chain(problems);
    warnings.map(|warning| printable(&warning)).collect()
}
