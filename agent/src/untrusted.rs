//! The agent's own parsers, each with what consumes its output, as functions of bytes for `fuzz/`.
//! Nothing here is part of the command.

use std::time::Duration;

use awaitscope_stitch::{LogicalStack, Physical};

use crate::cli::{Stacks, View};
use crate::events::SavedEvents;
use crate::output::{Destination, Recording};
use crate::profile::{About, Detail, Profile};
use crate::report::Rings;
use crate::saved::Saved;
use crate::saved::container::{self, Blocks, Kind};
use crate::spent::Scale;
use crate::stats::Stats;
use crate::worst::Worst;
use crate::{console, target};

/// Keeps warnings of damage from the terminal, from now on.
pub fn be_quiet() {
    console::hold_back();
}

/// A file with right checksums, of a profile or of events.
pub fn pack<'a>(has_events: bool, payloads: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let kind = if has_events {
        Kind::Events
    } else {
        Kind::Profile
    };
    let blocks = Vec::from_iter(payloads.map(|payload| container::block(kind, payload)));
    [container::header(), blocks.concat(), container::end()].concat()
}

/// The payloads of a file's blocks, up to any damage.
pub fn unpack(file: &[u8]) -> Vec<Vec<u8>> {
    let blocks = Blocks::new(file).into_iter().flatten();
    blocks.map_while(|block| Some(block.ok()?.1)).collect()
}

/// A capture's profile.
pub struct Capture(Recording);

impl Capture {
    /// As `report` does, with `--stacks physical` and `--lines` if they are set.
    pub fn read(file: &[u8], is_physical: bool, lines: bool) -> Option<Self> {
        let saved = Saved::open(file).ok()??;
        let stacks = if is_physical {
            Stacks::Physical
        } else {
            Stacks::Logical
        };
        let (mode, period) = (saved.recorded.mode, Duration::ZERO);
        let mut profile = Profile::new(
            View { stacks, lines },
            Scale { mode, period },
            Detail::EverySample,
        );
        profile.recorded = saved.recorded;
        let outcome = saved.read_into(&mut profile);
        profile.saved_worst.add(outcome.worst);
        Worst::of(&profile).lines();
        let mut stats = Stats::new(mode);
        stats.add(&outcome.stats);
        let _ = (stats.cost(), stats.warnings());
        let about = About {
            title: saved.title,
            summary: stats.summary(),
            start: saved.start,
            duration: outcome.duration,
            scale: profile.scale,
        };
        Some(Self(Recording::new(profile, about, stats)))
    }

    /// How many samples it has.
    pub fn samples(&self) -> usize {
        self.0.profile.samples().len()
    }

    /// What `-o name` would write.
    pub fn written_as(&self, name: &str) -> Option<Vec<u8>> {
        let (format, mut bytes) = (Destination::new(name.into()).ok()?.format, Vec::new());
        format.write(self.0.shown(), &mut bytes).ok()?;
        Some(bytes)
    }
}

/// Joins `sample` of `thread`, which is a process and a thread id, at each of the rising `times`
/// with a file of events.
pub fn join_with_events(
    file: &[u8],
    thread: (u32, u32),
    times: &[u64],
    sample: Physical<'_>,
) -> Vec<LogicalStack> {
    let mut rings = Rings::default();
    if SavedEvents::open(String::new(), file)
        .and_then(|events| rings.add(events))
        .is_err()
    {
        return Vec::new();
    }
    rings.take_nettraces();
    rings.losses();
    let stacks = times.iter().filter_map(|&time| {
        rings.note(thread.0, time);
        rings.join(thread, time, sample)
    });
    let stacks = stacks.collect();
    let _ = rings.check();
    stacks
}

/// The paths in the text of `/proc/PID/maps`.
pub fn mapped_paths(maps: &[u8]) -> Vec<std::path::PathBuf> {
    let regions = target::regions_in(maps).into_iter();
    regions.map(|region| region.mapped.path).collect()
}
