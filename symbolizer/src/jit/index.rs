//! Which function was where, and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use awaitscope_proc::memory;

use super::lines::Lines;
use super::{JitError, JitFrame, Span};

const MAX_BYTES: usize = 256 << 20;
/// An entry, its function and its share of the tree.
const ENTRY_BYTES: usize = 256;
/// Past this many earlier neighbours an address gets no name, so that no file can stall the agent.
const MAX_EXAMINED: usize = 4096;

fn most_bytes() -> usize {
    MAX_BYTES.min(memory::share(8))
}

#[derive(PartialEq, Eq)]
pub struct Function {
    pub start: JitFrame,
    pub lines: Lines,
}

struct Entry {
    start: u64,
    end: u64,
    function: Arc<Function>,
    made: Span,
    /// Whether `made` is the time that the JIT states. If not, the entry may have been written late.
    is_stamped: bool,
    replaced_by: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        let JitFrame { name, file, .. } = &self.function.start;
        ENTRY_BYTES + name.len() + file.as_deref().map_or(0, str::len) + self.function.lines.bytes()
    }

    fn frame(&self, address: u64) -> JitFrame {
        let Function { start, lines } = &*self.function;
        match lines.at(address - self.start) {
            Some((file, line)) => JitFrame {
                name: Arc::clone(&start.name),
                file: Some(Arc::clone(file)),
                line: Some(line),
            },
            None => start.clone(),
        }
    }
}

/// When an entry was made.
#[derive(Clone, Copy)]
pub enum Made {
    Stamped(u64),
    Seen(Span),
}

impl Made {
    pub fn span(self) -> Span {
        match self {
            Self::Stamped(time) => Span::at(time),
            Self::Seen(span) => span,
        }
    }
}

#[derive(Default)]
pub struct Index {
    /// By start. They do not overlap.
    current: BTreeMap<u64, Entry>,
    /// By the number of bits in the length, which bounds how far before an address to look; then by start.
    replaced: BTreeMap<u32, BTreeMap<u64, Vec<Entry>>>,
    bytes: usize,
    pub wanted_from: u64,
    /// Entries that lived until this time have been dropped.
    forgotten_until: u64,
    pub newest: u64,
}

impl Index {
    pub fn add(
        &mut self,
        start: u64,
        length: u64,
        function: Arc<Function>,
        made: Made,
    ) -> Result<(), JitError> {
        let Some(end) = start.checked_add(length).filter(|_| length > 0) else {
            return Ok(());
        };
        let is_stamped = matches!(made, Made::Stamped(_));
        let made = made.span();
        self.newest = self.newest.max(made.to);
        // V8 lists its builtins again for each worker.
        let is_known = |old: &Entry| old.end == end && old.function == function;
        if self.current.get(&start).is_some_and(is_known) {
            return Ok(());
        }
        // Code that has lost any of its bytes is gone.
        while let Some((&at, old)) = self.current.range(..end).next_back()
            && old.end > start
        {
            self.end(at, made.to);
        }
        let entry = Entry {
            start,
            end,
            function,
            made,
            is_stamped,
            replaced_by: u64::MAX,
        };
        self.bytes += entry.bytes();
        self.current.insert(start, entry);
        match self.bytes <= most_bytes() {
            true => Ok(()),
            false => self.forget_replaced(),
        }
    }

    /// The map of a service that has run for weeks is mostly of code that is gone.
    fn forget_replaced(&mut self) -> Result<(), JitError> {
        let replaced = std::mem::take(&mut self.replaced).into_values();
        for entry in replaced.flat_map(BTreeMap::into_values).flatten() {
            self.forget(&entry);
        }
        let has_room = self.bytes <= most_bytes() / 4 * 3;
        has_room.then_some(()).ok_or(JitError::TooLarge)
    }

    fn forget(&mut self, entry: &Entry) {
        self.forgotten_until = self.forgotten_until.max(entry.replaced_by);
        self.bytes -= entry.bytes();
    }

    /// Ends the entry that starts at `start`, and returns its function.
    pub fn end(&mut self, start: u64, time: u64) -> Option<Arc<Function>> {
        let mut entry = self.current.remove(&start)?;
        let function = Arc::clone(&entry.function);
        entry.replaced_by = time;
        if time < self.wanted_from {
            self.forget(&entry);
        } else {
            let bits = u64::BITS - (entry.end - start).leading_zeros();
            let of_this_size = self.replaced.entry(bits).or_default();
            of_this_size.entry(start).or_default().push(entry);
        }
        Some(function)
    }

    pub fn end_all(&mut self, time: u64) {
        while let Some((&start, _)) = self.current.first_key_value() {
            self.end(start, time);
        }
    }

    pub fn find(&self, address: u64, sampled: Span) -> Option<JitFrame> {
        let nearest = self.current.range(..=address).next_back();
        let current = nearest.map(|(_, it)| it).filter(|it| address < it.end);
        if let Some(entry) = current.filter(|entry| entry.made.to <= sampled.from) {
            return Some(entry.frame(address));
        }
        if sampled.from < self.forgotten_until {
            return None;
        }
        let mut entries = self.replaced_at(address)?;
        entries.extend(current);
        entries.retain(|entry| sampled.from < entry.replaced_by);
        // With no entry from before the sample, the first one after it is taken to be late.
        let latest_start = match entries.iter().any(|it| it.made.from <= sampled.to) {
            true => sampled.to,
            false => {
                let late = entries.iter().filter(|entry| !entry.is_stamped);
                late.map(|entry| entry.made.from).min()?
            }
        };
        entries.retain(|entry| entry.made.from <= latest_start);
        let first = entries.first()?;
        let agree = |other: &&Entry| other.function.start == first.function.start;
        entries.iter().all(agree).then(|| first.frame(address))
    }

    /// `None` if there are too many to look at.
    fn replaced_at(&self, address: u64) -> Option<Vec<&Entry>> {
        let mut near = self.replaced.iter().flat_map(|(bits, entries)| {
            let longest = u64::MAX >> (u64::BITS - bits);
            let starts = address.saturating_sub(longest)..=address;
            entries.range(starts).flat_map(|(_, entries)| entries)
        });
        let examined = near.by_ref().take(MAX_EXAMINED);
        let found = examined.filter(|entry| address < entry.end).collect();
        near.next().is_none().then_some(found)
    }
}
