//! pprof's gzipped protobuf. The field numbers are those of its `profile.proto`.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use crate::cli::Mode;
use crate::profile::{About, Kind, Profile};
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

pub fn write(profile: &Profile, about: &About, to: &mut dyn Write) -> io::Result<()> {
    let mut strings = Strings(IndexSet::from([String::new()]));
    let Scale { mode, period } = about.scale;
    let kind = match mode {
        Mode::Cpu => "cpu",
        Mode::Wait => "wait",
        Mode::Wall => "wall",
    };
    let time = strings.value_type(kind, "nanoseconds");
    let counts = (mode == Mode::Cpu).then(|| strings.value_type("samples", "count"));
    let start = about.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut pprof = Pprof {
        sample_type: counts.into_iter().chain([time]).collect(),
        time_nanos: start.as_nanos() as i64,
        duration_nanos: about.duration.as_nanos() as i64,
        period_type: Some(time),
        period: if mode.has_cpu() {
            period.as_nanos() as i64
        } else {
            1
        },
        comment: vec![strings.id(&about.title), strings.id(&about.summary)],
        ..Default::default()
    };
    pprof
        .comment
        .extend(profile.notes.iter().map(|note| strings.id(note)));
    add_frames(&mut pprof, profile, &mut strings);
    for (process, stack, count) in profile.stacks() {
        let pid = (process.single_pid()).map(|pid| strings.label("pid", &pid.to_string()));
        pprof.sample.push(Sample {
            location_id: stack.iter().rev().map(|id| u64::from(id.0) + 1).collect(),
            value: match mode {
                Mode::Cpu => vec![count as i64, count as i64 * pprof.period],
                Mode::Wait | Mode::Wall => vec![count.try_into().unwrap_or(i64::MAX)],
            },
            label: (pid.into_iter())
                .chain([strings.label("comm", &process.name)])
                .collect(),
        });
    }
    pprof.string_table = strings.0.into_iter().collect();
    let mut zipped = GzEncoder::new(to, Compression::fast());
    zipped.write_all(&pprof.encode_to_vec())?;
    zipped.try_finish()
}

/// Frame `n` becomes location `n + 1`; pprof keeps id 0 for "none".
fn add_frames(pprof: &mut Pprof, profile: &Profile, strings: &mut Strings) {
    let (mut modules, mut functions) = (IndexSet::new(), IndexSet::new());
    for (id, frame) in (1..).zip(profile.frames()) {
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
