//! What a profile is sent as.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{CONTENT_DISPOSITION, HeaderValue};
use serde::{Serialize, Serializer};

use super::reply::{self, Failure, JSON, Reply, TEXT};
use super::{as_object, as_time};
use crate::cli::Mode;
use crate::output::{self, Figures, Format, Shown};
use crate::profile::{Detail, Frame, Labels, Spelling};

const BINARY: &str = "application/octet-stream";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Json,
    /// The data set of the live page.
    Page,
    /// With the end of its name.
    File(Format, &'static str),
}

/// Its name in a request, and its media type. A page or a picture with a script is sent as bytes,
/// so that it never runs as the daemon's own.
#[derive(Clone, Copy)]
pub struct Encoding(&'static str, &'static str, Kind);

const ALL: [Encoding; 10] = [
    Encoding::JSON,
    Encoding::PPROF,
    Encoding("folded", TEXT, Kind::File(Format::Folded, "folded")),
    Encoding("html", BINARY, Kind::File(Format::Html, "html")),
    Encoding("svg", BINARY, Kind::File(Format::Svg, "svg")),
    Encoding(
        "speedscope",
        JSON,
        Kind::File(Format::Speedscope, "speedscope.json"),
    ),
    Encoding("firefox", JSON, Kind::File(Format::Firefox, "firefox.json")),
    Encoding(
        "otlp",
        "application/x-protobuf",
        Kind::File(Format::Otlp, "otlp.pb"),
    ),
    Encoding(
        "awaitscope",
        BINARY,
        Kind::File(Format::Capture, "awaitscope"),
    ),
    Encoding("page", BINARY, Kind::Page),
];

impl Encoding {
    pub const JSON: Self = Self("json", JSON, Kind::Json);
    pub const PPROF: Self = Self("pprof", BINARY, Kind::File(Format::Pprof, "pb.gz"));

    pub fn parse(text: &str) -> Result<Self, String> {
        let found = ALL.into_iter().find(|it| it.0 == text);
        found.ok_or_else(|| format!("give one of {}", ALL.map(|it| it.0).join(", ")))
    }

    pub fn detail(self) -> Detail {
        match self.2 {
            Kind::Json => Detail::Totals,
            Kind::Page => Format::Html.detail(),
            Kind::File(format, _) => format.detail(),
        }
    }

    pub fn spelling(self) -> Spelling {
        match self.2 {
            Kind::Json => Spelling::Numbers,
            Kind::Page => Format::Html.spelling(),
            Kind::File(format, _) => format.spelling(),
        }
    }

    pub fn reply(self, shown: Shown<'_>, most_bytes: u64) -> Result<Reply, Failure> {
        let mut body = Bounded {
            bytes: Vec::new(),
            room: most_bytes,
        };
        let written = match self.2 {
            Kind::Json => serde_json::to_writer(&mut body, &Answer::of(shown)).map_err(Into::into),
            Kind::Page => output::page_data(shown).and_then(|data| body.write_all(&data)),
            Kind::File(format, _) => format.write(shown, &mut body),
        };
        match written {
            Err(_) if body.room == 0 => return Err(too_large()),
            Err(error) => return Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
            Ok(()) => {}
        }
        let mut reply = reply::with_body(self.1, body.bytes);
        if let Kind::File(_, extension) = self.2 {
            let value =
                HeaderValue::try_from(format!("attachment; filename=\"profile.{extension}\""));
            reply
                .headers_mut()
                .insert(CONTENT_DISPOSITION, value.expect("it is ASCII"));
        }
        Ok(reply)
    }
}

pub fn too_large() -> Failure {
    let message = "the profile is too large; ask for a shorter time or fewer targets, or run awaitscope report on the history's files";
    Failure::refusal(StatusCode::UNPROCESSABLE_ENTITY, "too_large", message)
}

struct Bounded {
    bytes: Vec<u8>,
    room: u64,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.room.checked_sub(bytes.len() as u64);
        self.room = room.unwrap_or(0);
        room.ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    from: String,
    to: String,
    mode: Mode,
    unit: &'static str,
    total: u64,
    processes: Vec<Process<'a>>,
    notes: Vec<&'a String>,
    stats: Figures<'a>,
}

#[derive(Serialize)]
struct Process<'a> {
    pid: Option<u32>,
    name: &'a str,
    #[serde(serialize_with = "as_object")]
    labels: Labels,
    total: u64,
    stacks: Vec<Stack>,
}

#[derive(Serialize)]
struct Stack {
    #[serde(serialize_with = "as_texts")]
    frames: Vec<Arc<str>>,
    weight: u64,
}

impl<'a> Answer<'a> {
    fn of(
        Shown {
            profile,
            about,
            stats,
            ..
        }: Shown<'a>,
    ) -> Self {
        let text = |frame: &Frame| frame.text(profile.view.lines).into();
        let texts: Vec<Arc<str>> = profile.frames().map(text).collect();
        let mut weights = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for (process, stack, weight) in profile.stacks() {
            let frames = Vec::from_iter(stack.iter().map(|id| texts[id.0 as usize].clone()));
            let key = (process.single_pid(), &*process.name, &process.labels);
            let total = weights.entry(key).or_default().entry(frames).or_default();
            *total = total.saturating_add(weight);
        }
        let mut processes =
            Vec::from_iter(weights.into_iter().map(|((pid, name, labels), stacks)| {
                let stack = |(frames, weight)| Stack {
                    frames,
                    weight: about.scale.shown(weight),
                };
                let mut stacks = Vec::from_iter(stacks.into_iter().map(stack));
                stacks.sort_by_key(|it| Reverse(it.weight));
                let total = stacks
                    .iter()
                    .map(|it| it.weight)
                    .fold(0, u64::saturating_add);
                Process {
                    pid,
                    name,
                    labels: labels.clone(),
                    total,
                    stacks,
                }
            }));
        processes.sort_by_key(|it| Reverse(it.total));
        Self {
            from: as_time(about.start),
            to: as_time(about.start + about.duration),
            mode: about.scale.mode,
            unit: if about.scale.mode == Mode::Cpu {
                "samples"
            } else {
                "microseconds"
            },
            total: processes
                .iter()
                .map(|it| it.total)
                .fold(0, u64::saturating_add),
            processes,
            notes: profile.notes.iter().chain(&profile.problems).collect(),
            stats: Figures::of(profile, stats),
        }
    }
}

fn as_texts<S: Serializer>(texts: &[Arc<str>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(texts.iter().map(|text| &**text))
}
