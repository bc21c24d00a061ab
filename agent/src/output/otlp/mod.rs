//! OpenTelemetry's profiles, with one resource for each process.

mod messages;
mod resource;

use std::hash::Hash;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::messages::{
    Attribute, Dictionary, Function, Line, Location, Mapping, ProfilesData, ResourceProfiles,
    Sample, Scope, ScopeProfiles, Stack, Value, ValueType,
};
pub use self::resource::service_name;
use super::Shown;
use crate::cli::Mode;
use crate::profile::{About, FrameId, Kind, ProcessLabel, Profile, StackId, Thread};
use crate::spent::Scale;

type Ordered<K, V> = IndexMap<K, V, FxBuildHasher>;

pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let Shown { profile, about, .. } = shown;
    to.write_all(&export(profile, about, &[about.scale.mode], None).bytes)
}

/// A `ProfilesData`, which is also an export request.
pub struct Export {
    pub bytes: Vec<u8>,
    pub profiles: usize,
}

/// Each process gets a profile for each of `modes` that it has spent time in.
pub fn export(profile: &Profile, about: &About, modes: &[Mode], host: Option<&str>) -> Export {
    let mut tables = Tables::default();
    let mut processes = Ordered::<_, Vec<_>>::default();
    for &mode in modes {
        for (process, one) in by_process(profile, about, mode, &mut tables) {
            processes.entry(process).or_default().push(one);
        }
    }
    let profiles = processes.values().map(Vec::len).sum();
    let resources = processes.into_iter().map(|(process, profiles)| {
        let scope = Scope {
            name: "awaitscope".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        ResourceProfiles {
            resource: resource::describe(process, host),
            scope_profiles: vec![ScopeProfiles { scope, profiles }],
        }
    });
    let data = ProfilesData {
        resource_profiles: resources.collect(),
        dictionary: tables.into_dictionary(),
    };
    let bytes = data.encode_to_vec();
    Export { bytes, profiles }
}

fn by_process<'a>(
    profile: &'a Profile,
    about: &About,
    mode: Mode,
    tables: &mut Tables,
) -> Vec<(&'a ProcessLabel, messages::Profile)> {
    let start = about.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (start, duration) = (start.as_nanos() as u64, about.duration.as_nanos() as u64);
    let mut processes = Ordered::<_, Ordered<_, Sample>>::default();
    for (sample, weight) in profile.weighed_in(mode) {
        let thread = profile.thread(sample.thread);
        let stack = tables.stack(profile, sample.stack(profile.view.stacks));
        let samples = processes.entry(&thread.process).or_default();
        let equal = samples
            .entry((sample.thread, stack))
            .or_insert_with(|| Sample {
                stack,
                attributes: tables.thread(thread),
                ..Sample::default()
            });
        equal.values.push(weight.try_into().unwrap_or(i64::MAX));
        // What is counted at the stop must still lie inside the recording.
        let time = sample.time.min(duration.saturating_sub(1));
        equal.times.push(start.saturating_add(time));
    }
    let profiles = processes.into_iter().map(|(process, samples)| {
        let profile = messages::Profile {
            samples: samples.into_values().collect(),
            time: start,
            duration,
            ..tables.units(Scale {
                mode,
                ..about.scale
            })
        };
        (process, profile)
    });
    profiles.collect()
}

fn text(text: &str) -> Value {
    Value {
        text: Some(text.into()),
        number: None,
    }
}

fn number(number: u32) -> Value {
    Value {
        text: None,
        number: Some(number.into()),
    }
}

/// Distinct entries, of which the first is the empty one.
struct Table<T>(IndexSet<T, FxBuildHasher>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::from_iter([T::default()]))
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, entry: impl Into<T>) -> i32 {
        self.0.insert_full(entry.into()).0 as i32
    }

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Tables {
    strings: Table<String>,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    locations: Table<Location>,
    attributes: Table<Attribute>,
    stacks: Table<Stack>,
    by_frame: FxHashMap<FrameId, i32>,
    by_stack: FxHashMap<StackId, i32>,
}

impl Tables {
    /// A profile with only its units set.
    fn units(&mut self, scale: Scale) -> messages::Profile {
        let mode = scale.mode;
        let mut value_type = |kind: &str, unit: &str| ValueType {
            kind: self.strings.index(kind),
            unit: self.strings.index(unit),
        };
        let time = value_type(&mode.to_string(), "nanoseconds");
        messages::Profile {
            sample_type: match mode {
                Mode::Cpu => value_type("samples", "count"),
                Mode::Wait | Mode::Wall => time,
            },
            period_type: time,
            period: scale.nanoseconds(1).try_into().unwrap_or(i64::MAX),
            ..messages::Profile::default()
        }
    }

    fn thread(&mut self, thread: &Thread) -> Vec<i32> {
        let attributes = [
            ("thread.id", number(thread.id)),
            ("thread.name", text(&thread.name)),
        ];
        let attributes = attributes.into_iter().filter(|_| thread.id != 0);
        attributes
            .map(|(key, value)| self.attribute(key, value))
            .collect()
    }

    fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let (key, value) = (self.strings.index(key), Some(value));
        self.attributes.index(Attribute { key, value })
    }

    fn stack(&mut self, profile: &Profile, stack: StackId) -> i32 {
        if let Some(&index) = self.by_stack.get(&stack) {
            return index;
        }
        let frames = profile.path(stack).into_iter().rev();
        let locations = frames.map(|frame| self.location(profile, frame)).collect();
        let index = self.stacks.index(Stack { locations });
        *self.by_stack.entry(stack).or_insert(index)
    }

    fn location(&mut self, profile: &Profile, id: FrameId) -> i32 {
        if let Some(&index) = self.by_frame.get(&id) {
            return index;
        }
        let frame = profile.frame(id);
        let mut index = |text: Option<&str>| self.strings.index(text.unwrap_or_default());
        let mapping = Mapping {
            filename: index(frame.module.as_deref()),
        };
        let function = Function {
            name: index(Some(&frame.name)),
            filename: index(frame.file.as_deref()),
        };
        // The conventions have a word for each runtime, and a managed frame does not tell its own.
        let kind = match frame.kind {
            Kind::Native => Some("native"),
            Kind::Kernel => Some("kernel"),
            Kind::Managed | Kind::Marker => None,
        };
        let kind = kind.map(|kind| self.attribute("profile.frame.type", text(kind)));
        let location = Location {
            mapping: self.mappings.index(mapping),
            lines: vec![Line {
                function: self.functions.index(function),
                line: frame.line.unwrap_or(0).into(),
            }],
            attributes: kind.into_iter().collect(),
        };
        let index = self.locations.index(location);
        *self.by_frame.entry(id).or_insert(index)
    }

    fn into_dictionary(self) -> Dictionary {
        Dictionary {
            mappings: self.mappings.into_vec(),
            locations: self.locations.into_vec(),
            functions: self.functions.into_vec(),
            links: vec![()],
            strings: self.strings.into_vec(),
            attributes: self.attributes.into_vec(),
            stacks: self.stacks.into_vec(),
        }
    }
}
