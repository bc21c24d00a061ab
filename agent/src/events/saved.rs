//! A file of events, read once for what it is about. Anything in it may be false.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, anyhow, bail, ensure};
use awaitscope_protocol::{TRAMPOLINES, TrampolineTable};

use super::format::{self, Program, RingStart, Tick};
use crate::console;
use crate::saved::container::{Blocks, Kind};
use crate::stats::RingLosses;

/// Of programs, of rings and of streams, each.
const MOST_ENTRIES: usize = 1 << 15;
const MOST_THREADS: usize = 1 << 20;
const MOST_STREAM_BYTES: usize = 4 << 30;

pub struct SavedEvents<'a> {
    /// For messages.
    pub name: String,
    blocks: Blocks<'a>,
    /// From the first tick to the last.
    pub span: RangeInclusive<u64>,
    pub programs: BTreeMap<u32, Program>,
    /// With the number of the program.
    pub rings: BTreeMap<u32, (u32, TrampolineTable)>,
    /// The nettraces, by program and number.
    pub streams: BTreeMap<(u32, u32), Vec<u8>>,
    /// By program and by the id that perf sees: a thread's own.
    pub threads: BTreeMap<(u32, u32), u32>,
    pub losses: RingLosses,
    stream_bytes: usize,
}

impl<'a> SavedEvents<'a> {
    /// A damaged file is used up to the damage, with a warning.
    pub fn open(name: String, bytes: &'a [u8]) -> Result<Self> {
        let mut events = Self {
            blocks: Blocks::new(bytes).map_err(|error| anyhow!("{name} {error}"))?,
            name,
            span: 0..=0,
            programs: BTreeMap::new(),
            rings: BTreeMap::new(),
            streams: BTreeMap::new(),
            threads: BTreeMap::new(),
            losses: RingLosses::default(),
            stream_bytes: 0,
        };
        let (mut first, mut damage) = (None, None);
        for tick in ticks(events.blocks.clone()) {
            match tick {
                Ok(tick) => {
                    events.span = *first.get_or_insert(tick.time)..=tick.time;
                    events.take(tick)?;
                }
                Err(what) => damage = Some(what),
            }
        }
        let name = &events.name;
        match (first, damage) {
            (Some(_), None) => {}
            (Some(_), Some(damage)) => {
                console::warn(format_args!("{name} {damage}"));
            }
            (None, Some(_)) => {
                bail!("{name} is cut or damaged before its first event; record it again")
            }
            (None, None) => bail!(
                "{name} has no events; make it with awaitscope record --events-only, beside perf record -k mono -g"
            ),
        }
        Ok(events)
    }

    /// Reads the file anew.
    pub fn ticks(&self) -> impl Iterator<Item = Tick> + use<'a> {
        ticks(self.blocks.clone()).map_while(Result::ok)
    }

    fn take(&mut self, tick: Tick) -> Result<()> {
        for program in tick.programs {
            self.programs.entry(program.number).or_insert(program);
        }
        for ring in tick.rings {
            if let Some(table) = trampolines(&ring) {
                (self.rings.entry(ring.number)).or_insert((ring.program, table));
            }
        }
        let threads = tick
            .threads
            .iter()
            .take(MOST_THREADS.saturating_sub(self.threads.len()));
        (self.threads).extend(threads.map(|it| ((it.program, it.seen), it.own)));
        for part in tick.streams {
            self.stream_bytes += part.bytes.len();
            let stream = self.streams.entry((part.program, part.stream));
            stream.or_default().extend(part.bytes);
        }
        if let Some(losses) = tick.losses {
            self.losses = RingLosses {
                records_dropped: losses.records_dropped,
                threads_refused: losses.threads_refused,
                chains_refused: losses.chains_refused,
            };
        }
        let entries = [self.programs.len(), self.rings.len(), self.streams.len()];
        ensure!(
            entries.iter().all(|&it| it <= MOST_ENTRIES) && self.stream_bytes <= MOST_STREAM_BYTES,
            "{} holds more than fits in memory; record for a shorter time",
            self.name
        );
        Ok(())
    }
}

fn trampolines(ring: &RingStart) -> Option<TrampolineTable> {
    let ends: &[u64; 2 * TRAMPOLINES] = ring.trampolines[..].try_into().ok()?;
    let table = TrampolineTable::new(std::array::from_fn(|slot| {
        ends[2 * slot]..ends[2 * slot + 1]
    }));
    table.is_distinct().then_some(table)
}

/// Ends after an error, whose text follows the file's name.
fn ticks(blocks: Blocks<'_>) -> impl Iterator<Item = Result<Tick, String>> {
    let (mut blocks, mut block, mut at) = (Some(blocks), Vec::new(), 0);
    std::iter::from_fn(move || {
        while at == block.len() {
            match blocks.as_mut()?.next()? {
                Ok((Kind::Events, next)) => (block, at) = (next, 0),
                Ok(_) => {}
                Err(damage) => {
                    blocks = None;
                    return Some(Err(damage.to_string()));
                }
            }
        }
        let mut rest = &block[at..];
        let tick = format::take_tick(&mut rest);
        at = block.len() - rest.len();
        if tick.is_none() {
            (blocks, at) = (None, block.len());
        }
        Some(tick.ok_or_else(|| "has malformed events; all before them is kept".into()))
    })
}
