//! The windows that wait for one store, oldest first: captures in a folder, or else in memory.
//!
//! A file is `NUMBER-SAMPLES.awaitscope`, so one that is cut or unreadable still tells what is lost.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use super::counters::{Counters, Failure, Loss};
use crate::console::{self, cause};
use crate::private;

const MOST_IN_MEMORY: u64 = 4 << 20;
/// What a file takes of a disk is a multiple of this.
const BLOCK: u64 = 4096;
const EXTENSION: &str = ".awaitscope";

#[derive(Clone)]
pub struct Entry {
    number: u64,
    pub samples: u64,
    size: u64,
    place: Place,
}

#[derive(Clone, PartialEq)]
enum Place {
    Disk(PathBuf),
    Memory(Arc<[u8]>),
}

impl Entry {
    pub fn read(&self) -> io::Result<Arc<[u8]>> {
        match &self.place {
            Place::Disk(path) => fs::read(path).map(Into::into),
            Place::Memory(bytes) => Ok(Arc::clone(bytes)),
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory(_))
    }
}

/// A folder, and the most bytes.
pub type Room = (Option<PathBuf>, u64);

pub struct Spool {
    folder: Option<PathBuf>,
    limit: u64,
    entries: VecDeque<Entry>,
    next_number: u64,
    /// The first is being sent, so it is not dropped.
    is_first_held: bool,
    /// A later one was dropped in its stead.
    has_overflowed: bool,
    has_complained: bool,
    counters: Arc<Counters>,
}

impl Spool {
    pub fn open(room: Room, counters: Arc<Counters>) -> Self {
        let mut spool = Self {
            folder: None,
            limit: 0,
            entries: VecDeque::new(),
            next_number: 1,
            is_first_held: false,
            has_overflowed: false,
            has_complained: false,
            counters,
        };
        spool.change(room);
        spool
    }

    /// Takes over what an earlier run has left in the folder. What waits elsewhere stays there.
    pub fn change(&mut self, (folder, limit): Room) {
        let is_new = |it: &Entry| self.entries.iter().all(|known| known.place != it.place);
        let moved = folder.iter().filter(|_| folder != self.folder);
        let moved = moved.filter(|it| private::vet_folder(it).is_ok());
        let listed = moved.flat_map(fs::read_dir).flatten().flatten();
        let mut left = Vec::from_iter(listed.filter_map(|file| found(&file)).filter(is_new));
        left.sort_by_key(|it| it.number);
        for entry in left {
            self.counters.take(entry.samples);
            self.next_number = self.next_number.max(entry.number.saturating_add(1));
            self.entries.push_back(entry);
        }
        (self.folder, self.limit) = (folder, limit);
        self.make_room(0, limit, |_| true, Loss::SpoolFull);
        self.publish();
    }

    pub fn add(&mut self, capture: &Arc<[u8]>, samples: u64) {
        self.counters.take(samples);
        let size = (capture.len() as u64).next_multiple_of(BLOCK);
        if !self.make_room(size, self.limit, |_| true, Loss::SpoolFull) {
            return self.counters.lose(Loss::SpoolFull, samples);
        }
        let mut entry = Entry {
            number: self.next_number,
            samples,
            size,
            place: Place::Memory(Arc::clone(capture)),
        };
        self.next_number = self.next_number.saturating_add(1);
        self.save(&mut entry);
        let has_room = !entry.is_in_memory()
            || self.make_room(size, MOST_IN_MEMORY, Entry::is_in_memory, Loss::MemoryFull);
        match has_room {
            true => self.entries.push_back(entry),
            false => self.counters.lose(Loss::MemoryFull, samples),
        }
        self.publish();
    }

    /// The oldest. It stays until [`Self::release`].
    pub fn hold(&mut self) -> Option<Entry> {
        (self.is_first_held, self.has_overflowed) = (!self.entries.is_empty(), false);
        self.entries.front().cloned()
    }

    /// Removes the one that is held. The sender has counted its samples.
    pub fn release(&mut self) {
        if std::mem::take(&mut self.is_first_held) {
            self.remove(0);
            self.publish();
        }
    }

    /// Whether the one that is held has outstayed the limit.
    pub fn has_overflowed(&self) -> bool {
        self.is_first_held && self.has_overflowed
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Tries the disk once more. Returns the samples that are kept there, and those that are lost.
    pub fn close(&mut self) -> (u64, u64) {
        let (mut kept, mut lost) = (0_u64, 0_u64);
        for mut entry in std::mem::take(&mut self.entries) {
            self.save(&mut entry);
            let sum = if entry.is_in_memory() {
                &mut lost
            } else {
                &mut kept
            };
            *sum = sum.saturating_add(entry.samples);
        }
        self.is_first_held = false;
        (kept, lost)
    }

    /// Drops the oldest of those that `counts` takes, until `size` more fits `limit`. A window
    /// that is alone always fits, or a limit that is too low would let nothing be sent.
    fn make_room(&mut self, size: u64, limit: u64, counts: fn(&Entry) -> bool, loss: Loss) -> bool {
        let counted = self.entries.iter().filter(|it| counts(it));
        let mut used = counted.map(|it| it.size).sum::<u64>();
        let mut at = usize::from(self.is_first_held);
        self.has_overflowed |= used + size > limit;
        while used + size > limit && at < self.entries.len() {
            if counts(&self.entries[at]) {
                used -= self.entries[at].size;
                self.counters.lose(loss, self.entries[at].samples);
                self.remove(at);
            } else {
                at += 1;
            }
        }
        used + size <= limit || used == 0
    }

    fn remove(&mut self, at: usize) {
        if let Some(Place::Disk(path)) = self.entries.remove(at).map(|it| it.place) {
            // If it stays, the next run sends it again, which is the lesser harm.
            let _ = fs::remove_file(path);
        }
    }

    /// Moves `entry` to the disk, if that works.
    fn save(&mut self, entry: &mut Entry) {
        let (Some(folder), Place::Memory(bytes)) = (&self.folder, &entry.place) else {
            return;
        };
        let name = format!("{:010}-{}{EXTENSION}", entry.number, entry.samples);
        let path = folder.join(&name);
        let write = || {
            let folder = private::make_folder(folder)?;
            private::close_if_ours(&folder);
            let path = folder.path().join(&name);
            let mut options = File::options();
            let mut file = options
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            private::close_file(&file);
            file.write_all(bytes)
                .inspect_err(|_| drop(fs::remove_file(&path)))
        };
        let written = write();
        match &written {
            Ok(()) => entry.place = Place::Disk(path),
            Err(error) => {
                self.counters.fail(Failure::SpoolWrite);
                if !self.has_complained {
                    console::warn(format_args!(
                        "cannot write to {}: {}; until that works, unsent profiles wait in memory",
                        folder.display(),
                        cause(error)
                    ));
                }
            }
        }
        self.has_complained = written.is_err();
    }

    fn publish(&self) {
        let sizes = self.entries.iter().map(|it| it.size);
        self.counters.set_spool_bytes(sizes.sum());
    }
}

fn found(file: &fs::DirEntry) -> Option<Entry> {
    let (name, facts) = (file.file_name(), file.metadata().ok()?);
    let (number, samples) = name.to_str()?.strip_suffix(EXTENSION)?.split_once('-')?;
    (facts.is_file() && private::is_trusted(facts.uid())).then_some(Entry {
        number: number.parse().ok()?,
        samples: samples.parse().ok()?,
        size: facts.len().next_multiple_of(BLOCK),
        place: Place::Disk(file.path()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(spool: &mut Spool) -> Vec<u64> {
        let next = || spool.hold().inspect(|_| spool.release());
        std::iter::from_fn(next).map(|it| it.samples).collect()
    }

    #[test]
    fn the_oldest_give_way_but_for_the_one_that_is_being_sent() {
        let folder = tempfile::tempdir().unwrap();
        let (path, counters) = (folder.path().join("store"), Arc::<Counters>::default());
        let open = |limit| Spool::open((Some(path.clone()), limit), Arc::clone(&counters));
        let mut spool = open(3 * BLOCK);
        spool.add(&[0].into(), 1);
        spool.hold();
        (2..=5).for_each(|samples| spool.add(&[0].into(), samples));
        assert_eq!(counters.lost(Loss::SpoolFull), 2 + 3);
        assert!(spool.has_overflowed());
        assert_eq!(spool.close(), (1 + 4 + 5, 0));

        fs::write(path.join("notes.txt"), "not ours").unwrap();
        let mut spool = open(2 * BLOCK);
        spool.add(&[0].into(), 6);
        assert_eq!(drain(&mut spool), [5, 6]);
        assert_eq!(fs::read_dir(&path).unwrap().count(), 1);
    }

    #[test]
    fn a_move_to_another_folder_and_back_loses_and_repeats_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let room = |name| (Some(folder.path().join(name)), u64::MAX);
        let mut spool = Spool::open(room("one"), Arc::default());
        for (samples, next) in [(1, "other"), (2, "one"), (3, "one")] {
            spool.add(&[0].into(), samples);
            spool.change(room(next));
        }
        assert_eq!(drain(&mut spool), [1, 2, 3]);
    }

    #[test]
    fn without_a_disk_memory_is_bounded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for folder in [None, Some(file.path().join("below a file"))] {
            let counters = Arc::<Counters>::default();
            let mut spool = Spool::open((folder, u64::MAX), Arc::clone(&counters));
            let half = vec![0; MOST_IN_MEMORY as usize / 2].into();
            (1..=4).for_each(|samples| spool.add(&half, samples));
            assert_eq!(counters.lost(Loss::MemoryFull), 1 + 2);
            assert_eq!(spool.close(), (0, 3 + 4));
        }
    }
}
