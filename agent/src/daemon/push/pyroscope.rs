//! Pyroscope's `push.v1.PusherService`, called by the Connect protocol: a pprof profile for each series.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Deserialize;

use super::protocol::{Part, Protocol, Reply, gzip, random};
use super::window::{self, MODES, Window};
use crate::cli::Mode;
use crate::output::otlp::service_name;
use crate::output::pprof;
use crate::profile::{ProcessLabel, StackId};

// The server's default limits.
const MOST_LABELS: usize = 30;
const MOST_VALUE_BYTES: usize = 2048;
const MOST_STACKS: usize = 16_000;
/// Half the burst of its rate limit: a profile above the whole would never pass.
const MOST_PROFILE_BYTES: usize = 1 << 20;
const SHORT_ID_BYTES: usize = 12;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = 1)]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = 1)]
    profile: Vec<u8>,
    #[prost(string, tag = 2)]
    id: String,
}

#[derive(Deserialize)]
struct ConnectError {
    message: String,
}

type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Default)]
struct Sum {
    weight: u64,
    samples: u64,
}

pub struct Pyroscope;

impl Protocol for Pyroscope {
    fn name(&self) -> &'static str {
        "pyroscope"
    }

    fn path(&self) -> &'static str {
        "/push.v1.PusherService/Push"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("content-type", "application/proto"),
            ("connect-protocol-version", "1"),
        ]
    }

    /// Each part is a request of one series, and protobuf joins those that follow each other.
    fn encode(&self, window: &Window, host: &str) -> Vec<Part> {
        let mut parts = Vec::new();
        for mode in MODES {
            for (labels, stacks) in by_series(window, mode, host) {
                add_series(window, mode, &labels, &stacks, &mut parts);
            }
        }
        parts
    }

    /// Also where the settings or a proxy are at fault, since the profiles are good once that is mended.
    fn retries(&self, status: u16) -> bool {
        matches!(status, 300..=399 | 401 | 403 | 404 | 407 | 408 | 429 | 500..)
    }

    /// The server stores each series that it can, and its error has the ids of the others.
    fn read(&self, is_success: bool, body: &[u8], parts: &[Part]) -> Reply {
        if is_success {
            return Reply::default();
        }
        let Ok(ConnectError { message }) = serde_json::from_slice(body) else {
            return Reply {
                message: String::from_utf8_lossy(body).into(),
                ..Reply::default()
            };
        };
        let unnamed = (0..parts.len()).filter(|&at| !message.contains(&parts[at].id));
        let mut stored = Vec::from_iter(unnamed);
        // An error without ids is of the whole request, and that of an oversized profile has none.
        if stored.len() == parts.len() || message.contains("payload size exceeds") {
            stored.clear();
        }
        Reply {
            message,
            loss: None,
            stored,
        }
    }
}

/// Processes that have the same labels are added up.
fn by_series(window: &Window, mode: Mode, host: &str) -> Vec<(Labels, Vec<(StackId, Sum)>)> {
    let profile = &window.profile;
    let mut series = IndexMap::<Labels, IndexMap<StackId, Sum, FxBuildHasher>>::new();
    let mut of_thread = FxHashMap::default();
    for (sample, weight) in profile.weighed_in(mode) {
        let index = *of_thread.entry(sample.thread).or_insert_with(|| {
            let entry = series.entry(labels(&profile.thread(sample.thread).process, mode, host));
            let index = entry.index();
            entry.or_default();
            index
        });
        let stack = sample.stack(profile.view.stacks);
        let sum = series[index].entry(stack).or_default();
        sum.weight = sum.weight.saturating_add(weight);
        sum.samples = sum.samples.saturating_add(window::count(sample));
    }
    let listed = series.into_iter();
    Vec::from_iter(listed.map(|(labels, stacks)| (labels, Vec::from_iter(stacks))))
}

/// In as many profiles as the server's limits ask for.
fn add_series(
    window: &Window,
    mode: Mode,
    labels: &Labels,
    stacks: &[(StackId, Sum)],
    parts: &mut Vec<Part>,
) {
    let mut about = window.about.clone();
    about.scale.mode = mode;
    let mut pending = Vec::from_iter(stacks.chunks(MOST_STACKS));
    while let Some(stacks) = pending.pop() {
        let weights = stacks.iter().map(|(stack, sum)| (*stack, sum.weight));
        let profile = pprof::of_stacks(&window.profile, &about, weights);
        if profile.len() > MOST_PROFILE_BYTES && stacks.len() > 1 {
            pending.extend(stacks.chunks(stacks.len().div_ceil(2)));
            continue;
        }
        // A query takes two profiles of one series and millisecond for copies, and drops one.
        about.start += Duration::from_millis(1);
        let id = uuid();
        let pair = |(name, value)| LabelPair { name, value };
        let series = vec![Series {
            labels: labels.clone().into_iter().map(pair).collect(),
            samples: vec![RawSample {
                profile: gzip(&profile),
                id: id.clone(),
            }],
        }];
        parts.push(Part {
            bytes: PushRequest { series }.encode_to_vec(),
            id,
            profiles: 1,
            samples: (stacks.iter().map(|(_, sum)| sum.samples)).fold(0, u64::saturating_add),
        });
    }
}

/// Without those that would start a new series at each restart of a process and say nothing more.
fn labels(process: &ProcessLabel, mode: Mode, host: &str) -> Labels {
    let kind = match mode {
        Mode::Cpu => "process_cpu",
        Mode::Wait | Mode::Wall => "wait",
    };
    let own = [
        ("service_name", service_name(process)),
        ("host", process.label("host").unwrap_or(host)),
        ("comm", &process.name),
    ];
    let has_name = process.label("container_name").is_some();
    let others = process.labels.iter().filter_map(|(name, value)| {
        let value = match &**name {
            "pod_uid" if process.label("pod").is_some() => return None,
            "container" if has_name => return None,
            "container" => cut(value, SHORT_ID_BYTES),
            // A scope is named after a session or a container.
            "unit" if value.ends_with(".scope") => return None,
            _ => value,
        };
        Some((&**name, value))
    });
    let mut labels = Labels::from([("__name__".into(), kind.into())]);
    for (name, value) in own.into_iter().chain(others) {
        if labels.len() < MOST_LABELS && !value.is_empty() {
            let value = || cut(value, MOST_VALUE_BYTES).into();
            labels.entry(name.into()).or_insert_with(value);
        }
    }
    labels
}

fn cut(text: &str, most: usize) -> &str {
    let end = (0..=most).rev().find(|&at| text.is_char_boundary(at));
    &text[..end.unwrap_or(0)]
}

/// Of version 4.
fn uuid() -> String {
    let mut bytes = random::<16>();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|group| &hex[group])
        .join("-")
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::SystemTime;

    use super::*;
    use crate::profile::{About, Frame, Kind, Profile};

    fn labels_of(given: &[(&str, &str)]) -> Labels {
        let given = given.iter().map(|&(name, it)| (name.into(), it.into()));
        let process = ProcessLabel {
            labels: given.collect(),
            ..ProcessLabel::new(7, "java".into())
        };
        labels(&process, Mode::Cpu, "node")
    }

    #[test]
    fn labels_keep_to_the_rules_of_the_server_and_leave_out_ids() {
        let labels = labels_of(&[
            ("container", "0123456789abcdef"),
            ("container_name", "web"),
            ("empty", ""),
            ("pod", "cart-1"),
            ("pod_uid", "1-2"),
            ("unit", "cri-0123.scope"),
        ]);
        assert_eq!(
            Vec::from_iter(labels.iter().map(|(name, it)| format!("{name}={it}"))).join(" "),
            "__name__=process_cpu comm=java container_name=web host=node pod=cart-1 service_name=web"
        );
        let long = "€".repeat(1000);
        let names = Vec::from_iter((0..40).map(|it| format!("a{it}")));
        let many = labels_of(&Vec::from_iter(names.iter().map(|it| (&**it, &*long))));
        assert_eq!((many.len(), many["a0"].len()), (MOST_LABELS, 2046));
        assert_eq!(many["service_name"], "java");
    }

    #[test]
    fn a_series_past_the_limits_comes_in_profiles_of_different_milliseconds() {
        #[derive(Message)]
        struct Pprof {
            #[prost(message, repeated, tag = 2)]
            samples: Vec<()>,
            #[prost(int64, tag = 9)]
            time: i64,
        }
        let mut profile = Profile::for_test();
        for number in 0..20_000 {
            let frame = profile.intern(Frame::bare(format!("{number:080}"), Kind::Native));
            profile.add_for_test(number % 2, &[frame]);
        }
        let about = About {
            title: String::new(),
            summary: String::new(),
            start: SystemTime::now(),
            duration: Duration::from_secs(1),
            scale: profile.scale,
        };
        let parts = Pyroscope.encode(&Window { profile, about }, "node");
        let mut times = BTreeMap::new();
        for part in &parts {
            let request = PushRequest::decode(&*part.bytes).unwrap();
            let (zipped, mut bytes) = (&*request.series[0].samples[0].profile, Vec::new());
            (flate2::read::GzDecoder::new(zipped).read_to_end(&mut bytes)).unwrap();
            let pprof = Pprof::decode(&*bytes).unwrap();
            assert!(bytes.len() <= MOST_PROFILE_BYTES && part.samples <= MOST_STACKS as u64);
            assert_eq!(pprof.samples.len() as u64, part.samples);
            times.insert(pprof.time / 1_000_000, part.samples);
        }
        assert_eq!((parts.len(), times.values().sum()), (3, 20_000));
    }
}
