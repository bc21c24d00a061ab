//! The recent past, as captures of about a minute. The newest grows in memory and on disk alike,
//! and one that the disk does not take stays in memory, so a full disk costs no query.

mod date;
mod folder;
pub mod query;
mod settings;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use awaitscope_proc::memory;
use serde::Serialize;

pub use self::date::{Date, has_jumped};
pub use self::folder::Folder;
use self::folder::{Found, Growing};
pub use self::settings::Settings;
use crate::console::{self, cause};

/// For captures that are not on disk.
const MOST_MEMORY: usize = 16 << 20;

/// Where a capture is read from.
#[derive(Clone)]
pub enum Content {
    File(PathBuf),
    Memory(Arc<Vec<u8>>),
}

/// When a capture began.
#[derive(Clone, Copy)]
enum Start {
    /// It moves when the clock is set, so that "five minutes ago" stays true.
    Own(Date),
    /// As an earlier daemon has dated it, and when it was found. The clock may have been wrong then.
    Found(SystemTime, Date),
}

struct Part {
    start: Start,
    length: Duration,
    bytes: u64,
    /// Of those that this daemon has made.
    samples: u64,
    samples_on_disk: u64,
    content: Content,
    /// Set while some of a capture in memory is on disk.
    file: Option<Growing>,
    is_complete: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub write_failures: u64,
    /// They were in memory for want of room on the disk, and had to go before their time.
    pub samples_dropped: u64,
    pub removed_for_age: u64,
    pub removed_for_size: u64,
}

pub struct History {
    settings: Settings,
    folder: Option<Folder>,
    /// The oldest first.
    parts: VecDeque<Part>,
    is_failing: bool,
    pub counts: Counts,
}

impl History {
    pub fn new(settings: Settings, folder: Option<Folder>) -> Self {
        let mut history = Self {
            settings: settings.clone(),
            folder: None,
            parts: VecDeque::new(),
            is_failing: false,
            counts: Counts::default(),
        };
        history.change(settings, Some(folder));
        history
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(Folder::path)
    }

    /// With another folder, the old one's files stay where they are, and are no longer served.
    pub fn change(&mut self, settings: Settings, folder: Option<Option<Folder>>) {
        self.settings = settings;
        if let Some(folder) = folder {
            self.parts.retain(Part::is_in_memory);
            self.parts.iter_mut().for_each(Part::remove_file);
            let found = folder.iter().flat_map(Folder::list);
            found.rev().for_each(|it| self.parts.push_front(it.into()));
            self.folder = folder;
        }
        self.prune();
    }

    /// Adds to the capture that is open, or begins one. It has this `length` so far.
    pub fn append(&mut self, (start, length): (Date, Duration), bytes: &[u8], samples: u64) {
        if self.parts.back().is_none_or(|part| part.is_complete) {
            self.parts.push_back(Part {
                start: Start::Own(start),
                length,
                bytes: 0,
                samples: 0,
                samples_on_disk: 0,
                content: Content::Memory(Arc::default()),
                file: None,
                is_complete: false,
            });
        }
        let part = self.parts.back_mut().expect("one was just added");
        if let Content::Memory(all) = &mut part.content {
            Arc::make_mut(all).extend_from_slice(bytes);
        }
        part.length = length;
        part.bytes += bytes.len() as u64;
        part.samples += samples;
        self.prune();
        self.save(self.parts.len() - 1);
    }

    /// The open capture has had its last bytes.
    pub fn complete(&mut self) {
        self.parts
            .back_mut()
            .into_iter()
            .for_each(|it| it.is_complete = true);
        // The newest first: if only some fit, those are the most wanted.
        for index in (0..self.parts.len()).rev() {
            if !self.save(index) {
                break;
            }
        }
    }

    /// Call after the last capture. Says what the disk has not taken.
    pub fn close(&self) {
        let unwritten = self.parts.iter().filter(|part| part.is_in_memory());
        let samples: u64 = unwritten
            .map(|part| part.samples - part.samples_on_disk)
            .sum();
        if let Some(folder) = self.folder().filter(|_| samples > 0) {
            console::warn(format_args!(
                "{samples} samples of the history are lost, since {} did not take them; make room there",
                folder.display()
            ));
        }
    }

    /// The captures that may have samples of this time, the oldest first. Each has its start, if
    /// the clock has been set since.
    pub fn between(&self, from: SystemTime, to: SystemTime) -> Vec<(Content, Option<SystemTime>)> {
        let parts = self.parts.iter().zip(self.spans());
        let parts = parts.filter(|(_, (start, end, _))| *start < to && *end >= from);
        let dated = |(part, (start, ..)): (&Part, (SystemTime, _, _))| {
            (
                part.content.clone(),
                (start != part.written_start()).then_some(start),
            )
        };
        parts.map(dated).collect()
    }

    /// Each capture's start, end and size.
    pub fn spans(&self) -> impl Iterator<Item = (SystemTime, SystemTime, u64)> {
        let now = Date::now();
        self.parts.iter().map(move |part| {
            let start = match part.start {
                Start::Own(start) => start.as_of(now),
                Start::Found(start, _) => start,
            };
            (start, start + part.length, part.bytes)
        })
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// Removes the oldest while a limit is passed. The open one stays.
    pub fn prune(&mut self) {
        let (now, mut bytes) = (Date::now(), self.bytes());
        while let Some(first) = self.parts.front().filter(|part| part.is_complete) {
            if first.age(now) > self.settings.max_age {
                self.counts.removed_for_age += 1;
            } else if bytes > self.settings.max_size {
                self.counts.removed_for_size += 1;
            } else {
                break;
            }
            bytes -= first.bytes;
            self.parts
                .pop_front()
                .iter_mut()
                .for_each(Part::remove_file);
        }
        let in_memory = self.parts.iter().filter(|it| it.is_in_memory());
        let mut in_memory: u64 = in_memory.map(|part| part.bytes).sum();
        let most = MOST_MEMORY.min(memory::share(16)) as u64;
        self.parts.retain_mut(|part| {
            let stays = in_memory <= most || !(part.is_in_memory() && part.is_complete);
            if !stays {
                in_memory -= part.bytes;
                part.remove_file();
                match self.folder {
                    Some(_) => self.counts.samples_dropped += part.samples,
                    None => self.counts.removed_for_size += 1,
                }
            }
            stays
        });
    }

    /// False if the disk has refused it.
    fn save(&mut self, index: usize) -> bool {
        let part = &mut self.parts[index];
        let Some(folder) = self.folder.as_ref().filter(|_| part.is_in_memory()) else {
            return true;
        };
        let failure = part.save(folder).err();
        self.counts.write_failures += u64::from(failure.is_some());
        let had_failed = std::mem::replace(&mut self.is_failing, failure.is_some());
        if let Some(error) = failure.as_ref().filter(|_| !had_failed) {
            console::warn(format_args!(
                "cannot write the history in {}: {}; make room or lower history.max_size, and what is in memory follows",
                folder.path().display(),
                cause(error)
            ));
        }
        failure.is_none()
    }
}

impl Part {
    /// The one in its bytes and its file's name.
    fn written_start(&self) -> SystemTime {
        match self.start {
            Start::Own(start) => start.of_day,
            Start::Found(start, _) => start,
        }
    }

    /// A clock that is set ahead by mistake must not empty the history.
    fn age(&self, now: Date) -> Duration {
        match self.start {
            Start::Own(start) => now.since(start).saturating_sub(self.length),
            Start::Found(start, found) => {
                let then = found.of_day.duration_since(start + self.length);
                then.unwrap_or_default() + now.since(found)
            }
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.content, Content::Memory(_))
    }

    fn save(&mut self, folder: &Folder) -> io::Result<()> {
        let Content::Memory(bytes) = &self.content else {
            return Ok(());
        };
        let start = self.written_start();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(folder.create(start)?),
        };
        file.catch_up(bytes, start + self.length)?;
        self.samples_on_disk = self.samples;
        if let Some(file) = self.file.take_if(|_| self.is_complete) {
            self.content = Content::File(file.path);
        }
        Ok(())
    }

    fn remove_file(&mut self) {
        let path = match &self.content {
            Content::File(path) => Some(path.clone()),
            Content::Memory(_) => self.file.take().map(|file| file.path),
        };
        // Someone else may have removed it.
        let _ = path.map(std::fs::remove_file);
    }
}

impl From<Found> for Part {
    fn from(found: Found) -> Self {
        Self {
            start: Start::Found(found.start, Date::now()),
            length: found.end.duration_since(found.start).unwrap_or_default(),
            bytes: found.bytes,
            samples: 0,
            samples_on_disk: 0,
            content: Content::File(found.path),
            file: None,
            is_complete: true,
        }
    }
}
