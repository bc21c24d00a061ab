//! The recent past, as captures of about a minute. The newest grows in memory and on disk alike,
//! and one that the disk does not take stays in memory, so a full disk costs no query.

mod folder;
pub mod query;
mod settings;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

pub use self::folder::Folder;
use self::folder::{Found, Growing};
pub use self::settings::Settings;
use crate::console::{self, cause};

/// For captures that are not on disk.
const MOST_MEMORY: u64 = 16 << 20;

/// Where a capture is read from.
#[derive(Clone)]
pub enum Content {
    File(PathBuf),
    Memory(Arc<Vec<u8>>),
}

struct Part {
    start: SystemTime,
    end: SystemTime,
    bytes: u64,
    /// Of those that this daemon has made.
    samples: u64,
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

    /// Adds to the capture that is open, or begins one. It ends at `end` so far.
    pub fn append(&mut self, (start, end): (SystemTime, SystemTime), bytes: &[u8], samples: u64) {
        if self.parts.back().is_none_or(|part| part.is_complete) {
            self.parts.push_back(Part {
                start,
                end,
                bytes: 0,
                samples: 0,
                content: Content::Memory(Arc::default()),
                file: None,
                is_complete: false,
            });
        }
        let part = self.parts.back_mut().expect("one was just added");
        if let Content::Memory(all) = &mut part.content {
            Arc::make_mut(all).extend_from_slice(bytes);
        }
        part.end = end;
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

    /// The captures that may have samples of this time, the oldest first.
    pub fn between(&self, from: SystemTime, to: SystemTime) -> Vec<Content> {
        let parts = self
            .parts
            .iter()
            .filter(|it| it.start < to && it.end >= from);
        parts.map(|part| part.content.clone()).collect()
    }

    /// Each capture's start, end and size.
    pub fn spans(&self) -> impl Iterator<Item = (SystemTime, SystemTime, u64)> {
        self.parts
            .iter()
            .map(|part| (part.start, part.end, part.bytes))
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// Removes the oldest while a limit is passed. The open one stays.
    pub fn prune(&mut self) {
        let (now, mut bytes) = (SystemTime::now(), self.bytes());
        while let Some(first) = self.parts.front().filter(|part| part.is_complete) {
            let age = now.duration_since(first.end).unwrap_or_default();
            if age > self.settings.max_age {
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
        self.parts.retain_mut(|part| {
            let stays = in_memory <= MOST_MEMORY || !(part.is_in_memory() && part.is_complete);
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
    fn is_in_memory(&self) -> bool {
        matches!(self.content, Content::Memory(_))
    }

    fn save(&mut self, folder: &Folder) -> io::Result<()> {
        let Content::Memory(bytes) = &self.content else {
            return Ok(());
        };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(folder.create(self.start)?),
        };
        file.catch_up(bytes, self.end)?;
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
            start: found.start,
            end: found.end,
            bytes: found.bytes,
            samples: 0,
            content: Content::File(found.path),
            file: None,
            is_complete: true,
        }
    }
}
