//! Keeps what perf says of each sample and a profile has no room for, until its stack is named.

use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{Addresses, Location, Sample};
use crate::output::perf_script::{Heading, NO_FILE, Printer, frame_line};
use crate::profile::Profile;

struct Kept {
    time: u64,
    period: u64,
    thread: u32,
    cpu: Option<u32>,
    /// These two are in `Headings::texts`.
    event: u32,
    kernel_lines: u32,
    is_printed: bool,
}

#[derive(Default)]
pub struct Headings {
    kept: Vec<Kept>,
    texts: IndexSet<Box<str>, FxBuildHasher>,
}

impl Headings {
    pub fn note(&mut self, sample: &Sample<'_>, kernel: &[u64], perf: &dyn Addresses) {
        let line = |&address: &u64| {
            let mut line = None;
            perf.resolve(address, &mut |found| {
                line = Some(kernel_line(address, &found))
            });
            line.unwrap_or_else(|| frame_line(address, NO_FILE, NO_FILE))
        };
        let kept = Kept {
            time: sample.time,
            period: sample.period,
            thread: sample.thread,
            cpu: sample.cpu,
            event: self.intern(&String::from_utf8_lossy(sample.event.name)),
            kernel_lines: self.intern(&kernel.iter().map(line).collect::<String>()),
            is_printed: false,
        };
        self.kept.push(kept);
    }

    /// From the first sample to the last.
    pub fn span(&self) -> u64 {
        let times = self.kept.iter().map(|kept| kept.time);
        times.clone().max().unwrap_or(0) - times.min().unwrap_or(0)
    }

    /// `profile` has the same samples, with their own times.
    pub fn print(&mut self, profile: &Profile, to: &mut dyn Write) -> io::Result<()> {
        self.kept.sort_by_key(|kept| (kept.time, kept.thread));
        let printer = Printer::new(profile);
        for sample in profile.samples() {
            let thread = profile.thread(sample.thread);
            let key = (sample.time, thread.id);
            // Several events can sample one thread at once.
            let first = (self.kept).partition_point(|it| {
                (it.time, it.thread) < key || (it.time, it.thread) == key && it.is_printed
            });
            let Some(kept) = self.kept.get_mut(first) else {
                continue;
            };
            kept.is_printed = true;
            let heading = Heading {
                thread_name: &thread.name,
                thread: thread.id,
                cpu: kept.cpu,
                time: kept.time,
                period: kept.period,
                event: &self.texts[kept.event as usize],
            };
            printer.print(
                &heading,
                &self.texts[kept.kernel_lines as usize],
                sample,
                to,
            )?;
        }
        Ok(())
    }

    fn intern(&mut self, text: &str) -> u32 {
        let known = self.texts.get_index_of(text);
        known.unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32
    }
}

fn kernel_line(address: u64, found: &Location<'_>) -> String {
    let name = match String::from_utf8_lossy(found.symbol) {
        name if name.is_empty() => NO_FILE.into(),
        name => format!("{name}+{:#x}", found.symbol_offset),
    };
    frame_line(address, &name, &String::from_utf8_lossy(found.file))
}
