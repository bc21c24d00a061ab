//! pprof's gzipped protobuf. The field numbers are those of its `profile.proto`.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use super::Shown;
use crate::cli::Mode;
use crate::profile::{About, Frame, FrameId, Kind, Profile, StackId};
use crate::spent::Scale;

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(int64, tag = 9)]
    time_nanos: i64,
    #[prost(int64, tag = 10)]
    duration_nanos: i64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<ValueType>,
    #[prost(int64, tag = 12)]
    period: i64,
    #[prost(int64, repeated, tag = 13)]
    comment: Vec<i64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = 1)]
    kind: i64,
    #[prost(int64, tag = 2)]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    value: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = 1)]
    key: i64,
    #[prost(int64, tag = 2)]
    text: i64,
}

/// The flags say that the frames are named already, so pprof looks for no binary.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 5)]
    filename: i64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
    #[prost(bool, tag = 8)]
    has_filenames: bool,
    #[prost(bool, tag = 9)]
    has_line_numbers: bool,
    #[prost(bool, tag = 10)]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping_id: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
    #[prost(int64, tag = 2)]
    line: i64,
}

/// It has no system name: where that equals the name, pprof cuts out all between `<` and `>`.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 2)]
    name: i64,
    #[prost(int64, tag = 4)]
    filename: i64,
}

struct Strings(IndexSet<String>);

impl Strings {
    fn id(&mut self, text: &str) -> i64 {
        let known = self.0.get_index_of(text);
        known.unwrap_or_else(|| self.0.insert_full(text.into()).0) as i64
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        let (kind, unit) = (self.id(kind), self.id(unit));
        ValueType { kind, unit }
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        let (key, text) = (self.id(key), self.id(text));
        Label { key, text }
    }
}

/// A diff is as `pprof -diff_base` makes it: the older samples are negative, and have a label.
pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let Shown { profile, about, .. } = shown;
    let mut builder = Builder::new(about);
    for comment in [&about.title, &about.summary]
        .into_iter()
        .chain(&profile.notes)
    {
        builder.pprof.comment.push(builder.strings.id(comment));
    }
    builder.add_totals(profile, 1);
    if let Some(base) = shown.base {
        builder.add_totals(&base.profile, -1);
    }
    let mut zipped = GzEncoder::new(to, Compression::fast());
    zipped.write_all(&builder.finish())?;
    zipped.try_finish()
}

/// Only these stacks of `profile`, with weights by the scale of `about`. It has no labels, and is
/// not compressed.
pub fn of_stacks(
    profile: &Profile,
    about: &About,
    stacks: impl Iterator<Item = (StackId, u64)>,
) -> Vec<u8> {
    let mut builder = Builder::new(about);
    let stacks = stacks.map(|(stack, weight)| (stack, weight, Vec::new()));
    builder.add(profile, (about.scale, 1), stacks);
    builder.finish()
}

struct Builder<'a> {
    pprof: Pprof,
    frames: IndexSet<&'a Frame>,
    strings: Strings,
}

impl<'a> Builder<'a> {
    fn new(about: &About) -> Self {
        let mut strings = Strings(IndexSet::from([String::new()]));
        let Scale { mode, period } = about.scale;
        let time = strings.value_type(&mode.to_string(), "nanoseconds");
        let counts = (mode == Mode::Cpu).then(|| strings.value_type("samples", "count"));
        let start = about.start.duration_since(UNIX_EPOCH).unwrap_or_default();
        let pprof = Pprof {
            sample_type: counts.into_iter().chain([time]).collect(),
            time_nanos: start.as_nanos() as i64,
            duration_nanos: about.duration.as_nanos() as i64,
            period_type: Some(time),
            period: if mode.has_cpu() {
                period.as_nanos() as i64
            } else {
                1
            },
            ..Default::default()
        };
        Self {
            pprof,
            frames: IndexSet::new(),
            strings,
        }
    }

    fn add_totals(&mut self, profile: &'a Profile, sign: i64) {
        let strings = &mut self.strings;
        let labelled = profile.totals().map(|(process, stack, weight)| {
            let pid = process.single_pid().map(|pid| pid.to_string());
            let labels = (pid.as_deref().map(|pid| ("pid", pid)).into_iter())
                .chain([("comm", &*process.name)])
                .chain(process.labels.iter().map(|(name, it)| (&**name, &**it)))
                .chain((sign < 0).then_some(("pprof::base", "true")));
            let labels = labels.map(|(name, value)| strings.label(name, value));
            (stack, weight, labels.collect())
        });
        let labelled = Vec::from_iter(labelled);
        self.add(profile, (profile.scale, sign), labelled.into_iter());
    }

    fn add(
        &mut self,
        profile: &'a Profile,
        (scale, sign): (Scale, i64),
        stacks: impl Iterator<Item = (StackId, u64, Vec<Label>)>,
    ) {
        let mut locations = vec![None; profile.frames().len()];
        let signed = |weight: u64| sign * i64::try_from(weight).unwrap_or(i64::MAX);
        for (stack, weight, label) in stacks {
            let location = |id: &FrameId| {
                let new = || self.frames.insert_full(profile.frame(*id)).0 as u64 + 1;
                *locations[id.0 as usize].get_or_insert_with(new)
            };
            let count = (scale.mode == Mode::Cpu).then_some(weight);
            let values = count.into_iter().chain([scale.nanoseconds(weight)]);
            self.pprof.sample.push(Sample {
                location_id: profile.path(stack).iter().rev().map(location).collect(),
                value: values.map(signed).collect(),
                label,
            });
        }
    }

    fn finish(mut self) -> Vec<u8> {
        add_frames(&mut self.pprof, self.frames, &mut self.strings);
        self.pprof.string_table = self.strings.0.into_iter().collect();
        self.pprof.encode_to_vec()
    }
}

/// Frame `n` becomes location `n + 1`; pprof keeps id 0 for "none".
fn add_frames(pprof: &mut Pprof, frames: IndexSet<&Frame>, strings: &mut Strings) {
    let (mut modules, mut functions) = (IndexSet::new(), IndexSet::new());
    for (id, frame) in (1..).zip(frames) {
        let kernel = (frame.kind == Kind::Kernel).then_some("[kernel.kallsyms]");
        let module = frame
            .module
            .as_deref()
            .or(kernel)
            .map(|path| strings.id(path));
        let file = frame.file.as_deref().unwrap_or_default();
        let (function, _) = functions.insert_full((strings.id(&frame.name), strings.id(file)));
        pprof.location.push(Location {
            id,
            mapping_id: module.map_or(0, |path| modules.insert_full(path).0 as u64 + 1),
            line: vec![Line {
                function_id: function as u64 + 1,
                line: frame.line.unwrap_or(0).into(),
            }],
        });
    }
    let function = |(id, (name, filename))| Function { id, name, filename };
    pprof.function = (1..).zip(functions).map(function).collect();
    let mapping = |(id, filename)| Mapping {
        id,
        filename,
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
        has_inline_frames: true,
    };
    pprof.mapping = (1..).zip(modules).map(mapping).collect();
}
