//! speedscope's JSON, with one sampled profile for each process, in order of time.

use std::cmp::Reverse;
use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Shown;
use crate::console::printable;
use crate::profile::{FrameId, ProcessLabel, Profile, StackId};

/// speedscope tells its own format by this, and does not fetch it.
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";
/// The format spells out each sample's stack. Past this many frames in all, equal stacks are
/// added up, so that a browser can still open the file; their order in time is then lost.
const MOST_FRAMES_IN_ORDER: usize = 20_000_000;

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Frame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

type Frames = IndexSet<Frame, FxBuildHasher>;

struct Sampled {
    name: String,
    /// With nanoseconds.
    samples: Vec<(StackId, u64)>,
    stacks: FxHashMap<StackId, Vec<u32>>,
}

pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let mut frames = Frames::default();
    let profiles = match shown.base {
        None => of_processes(shown.profile, "", &mut frames),
        Some(base) => [(&base.profile, "Before: "), (shown.profile, "After: ")]
            .into_iter()
            .flat_map(|(profile, prefix)| of_processes(profile, prefix, &mut frames))
            .collect(),
    };
    #[derive(Serialize)]
    struct File<'a> {
        #[serde(rename = "$schema")]
        schema: &'a str,
        exporter: &'a str,
        name: String,
        shared: serde_json::Value,
        profiles: Vec<Sampled>,
    }
    let file = File {
        schema: SCHEMA,
        exporter: concat!("awaitscope@", env!("CARGO_PKG_VERSION")),
        name: printable(&shown.about.title),
        shared: json!({ "frames": Vec::from_iter(frames) }),
        profiles,
    };
    Ok(serde_json::to_writer(to, &file)?)
}

/// The heaviest first, and at least one.
fn of_processes(profile: &Profile, prefix: &str, frames: &mut Frames) -> Vec<Sampled> {
    let mut processes = IndexMap::<&ProcessLabel, Vec<_>, FxBuildHasher>::default();
    for (sample, weight) in profile.weighed() {
        let samples = processes.entry(&profile.thread(sample.thread).process);
        let (samples, stack) = (samples.or_default(), sample.stack(profile.view.stacks));
        samples.push((stack, profile.scale.nanoseconds(weight)));
        if let [.., before, last] = &mut samples[..]
            && before.0 == last.0
        {
            before.1 = before.1.saturating_add(last.1);
            samples.pop();
        }
    }
    let mut numbers = FxHashMap::default();
    let mut all = Vec::from_iter(processes.into_iter().map(|(process, samples)| {
        let mut stacks = FxHashMap::default();
        for &(stack, _) in &samples {
            stacks.entry(stack).or_insert_with(|| {
                let number = |id| {
                    let new = || frames.insert_full(Frame::of(profile, id)).0 as u32;
                    *numbers.entry(id).or_insert_with(new)
                };
                profile.path(stack).into_iter().map(number).collect()
            });
        }
        let name = format!("{prefix}{} ({})", printable(&process.name), process.pid);
        Sampled {
            name,
            samples,
            stacks,
        }
    }));
    if all.iter().map(Sampled::frames).sum::<usize>() > MOST_FRAMES_IN_ORDER {
        all.iter_mut().for_each(Sampled::add_up);
    }
    all.sort_by_key(|it| Reverse(it.total()));
    if all.is_empty() {
        all.push(Sampled {
            name: format!("{prefix}no samples"),
            samples: Vec::new(),
            stacks: FxHashMap::default(),
        });
    }
    all
}

impl Frame {
    fn of(profile: &Profile, id: FrameId) -> Self {
        let (frame, lines) = (profile.frame(id), profile.view.lines);
        Self {
            name: frame.text(lines),
            file: frame.file.as_deref().map(printable),
            line: frame.line.filter(|_| lines),
        }
    }
}

impl Sampled {
    fn total(&self) -> u64 {
        (self.samples.iter().map(|it| it.1)).fold(0, u64::saturating_add)
    }

    fn frames(&self) -> usize {
        self.samples.iter().map(|it| self.stacks[&it.0].len()).sum()
    }

    fn add_up(&mut self) {
        self.name.push_str(", not in order of time");
        self.samples.sort_unstable();
        self.samples.dedup_by(|next, kept| {
            if next.0 == kept.0 {
                kept.1 = kept.1.saturating_add(next.1);
            }
            next.0 == kept.0
        });
    }
}

impl Serialize for Sampled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stacks = Vec::from_iter(self.samples.iter().map(|it| &self.stacks[&it.0]));
        let weights = Vec::from_iter(self.samples.iter().map(|it| it.1));
        let mut fields = serializer.serialize_struct("Sampled", 7)?;
        fields.serialize_field("type", "sampled")?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("unit", "nanoseconds")?;
        fields.serialize_field("startValue", &0)?;
        fields.serialize_field("endValue", &self.total())?;
        fields.serialize_field("samples", &stacks)?;
        fields.serialize_field("weights", &weights)?;
        fields.end()
    }
}
