//! `/metrics`. `docs/http.md` lists them.

use std::sync::atomic::AtomicU64;
use std::time::{SystemTime, UNIX_EPOCH};

use awaitscope_proc::Proc;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;

use super::push;
use super::state::State;
use crate::capture::AsyncCode;
use crate::stats::Stats;

const OLDER_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Each count of `--stats`: its field, its metric, and what it counts. A field of reasons gets a label.
const COUNTS: &[(&str, &str, &str)] = &[
    (
        "taken",
        "samples_taken",
        "Samples that the kernel has taken",
    ),
    ("samples", "samples", "Samples that have a stack"),
    (
        "joined",
        "samples_joined",
        "Samples that have async callers",
    ),
    (
        "joined_in_part",
        "samples_joined_in_part",
        "Samples that lack their outer async callers",
    ),
    (
        "truncated_by",
        "samples_truncated",
        "Samples whose stack is cut",
    ),
    (
        "context_lost_by",
        "samples_context_lost",
        "Samples whose async callers are unknown",
    ),
    (
        "frame_pointer_walks",
        "frame_pointer_walks",
        "Samples with a step that had no unwind rule",
    ),
    (
        "stacks_copied",
        "stacks_copied",
        "Walks that the agent has finished from a copy",
    ),
    (
        "records_dropped",
        "ring_records_dropped",
        "Records that found an app's lane full",
    ),
    (
        "threads_refused",
        "ring_threads_refused",
        "Threads that found no lane",
    ),
    (
        "chains_refused",
        "ring_chains_refused",
        "Chains that found no room in a ring",
    ),
    (
        "async_records",
        "dotnet_async_records",
        "Records of .NET's async profiler",
    ),
    (
        "events_dropped",
        "dotnet_events_dropped",
        "Events that .NET has dropped",
    ),
    (
        "events_malformed",
        "dotnet_events_malformed",
        "Events of .NET that made no sense",
    ),
    (
        "threads_broken",
        "dotnet_threads_broken",
        "Times that a thread's records had a gap",
    ),
    (
        "contexts_evicted",
        "dotnet_contexts_evicted",
        "Async contexts forgotten for want of room",
    ),
    (
        "sessions_failed",
        "dotnet_sessions_failed",
        "Diagnostics sessions that have failed",
    ),
    (
        "task_events",
        "dotnet_task_events",
        "Events of .NET's task library",
    ),
    (
        "waiting_seconds",
        "waiting_seconds",
        "Time that tasks were suspended",
    ),
    (
        "runnable_seconds",
        "runnable_seconds",
        "Time that tasks were ready to run",
    ),
    (
        "blocked_seconds",
        "blocked_seconds",
        "Time that threads slept inside async code",
    ),
    (
        "context_lost_seconds",
        "context_lost_seconds",
        "Time off the CPU whose callers are unknown",
    ),
    (
        "waits_lost_by",
        "waits_lost",
        "Waits whose time is in no stack",
    ),
    (
        "notice_gaps",
        "notice_gaps",
        "Times that the kernel's notices of mappings were lost",
    ),
    (
        "throttles",
        "throttles",
        "Times that the kernel has paused sampling",
    ),
    (
        "children_refused",
        "children_refused",
        "New processes that the sampler had no room for",
    ),
    ("cpus_started", "cpus_started", "CPUs that have come online"),
    (
        "unsampled_seconds",
        "unsampled_seconds",
        "Time that those ran unsampled, at most",
    ),
    (
        "sampler_seconds",
        "sampler_cpu_seconds",
        "CPU time of the BPF programs, which the targets pay",
    ),
];

type Labels = Vec<(&'static str, String)>;

/// What is counted for the metrics alone.
pub struct Instruments {
    pub join_latency: Histogram,
    pub too_many_stacks: Counter,
    pub push: push::Metrics,
    requests: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    reloads: Family<Labels, Counter>,
    last_reload_worked: Gauge,
    started: SystemTime,
}

impl Default for Instruments {
    fn default() -> Self {
        let last_reload_worked = Gauge::default();
        last_reload_worked.set(1);
        Self {
            join_latency: Histogram::new(exponential_buckets(1.0 / 256.0, 2.0, 11)),
            too_many_stacks: Counter::default(),
            push: push::Metrics::default(),
            requests: Family::default(),
            refusals: Family::default(),
            reloads: Family::default(),
            last_reload_worked,
            started: SystemTime::now(),
        }
    }
}

impl Instruments {
    pub fn note_request(&self, status: u16) {
        self.requests
            .get_or_create(&vec![("code", status.to_string())])
            .inc();
    }

    pub fn note_refusal(&self, reason: &str) {
        self.refusals
            .get_or_create(&vec![("reason", reason.into())])
            .inc();
    }

    pub fn note_reload(&self, worked: bool) {
        let result = if worked { "applied" } else { "refused" };
        self.reloads
            .get_or_create(&vec![("result", result.into())])
            .inc();
        self.last_reload_worked.set(worked.into());
    }
}

/// The metrics of one scrape.
pub struct Scrape<'a>(&'a mut Registry);

impl Scrape<'_> {
    pub fn counter(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        all.into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    pub fn gauges(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
        all.into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.0.register(name, help, family);
    }

    fn by_reason<'a>(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let labelled = |(reason, count): (&str, u64)| (vec![("reason", reason.into())], count);
        self.counters(name, help, all.into_iter().map(labelled));
    }
}

pub fn text(state: &State) -> String {
    let mut registry = Registry::default();
    own_process(&mut Scrape(&mut registry), state.instruments.started);
    let ours = registry.sub_registry_with_prefix("awaitscope");
    let Instruments {
        join_latency,
        too_many_stacks,
        requests,
        refusals,
        reloads,
        last_reload_worked,
        ..
    } = &state.instruments;
    ours.register(
        "join_latency_seconds",
        "From a sample to its logical stack",
        join_latency.clone(),
    );
    ours.register(
        "samples_too_many_stacks",
        "Samples whose callers there was no room for",
        too_many_stacks.clone(),
    );
    ours.register(
        "http_requests",
        "Requests that were answered",
        requests.clone(),
    );
    ours.register(
        "http_refused",
        "Connections and requests that were turned away",
        refusals.clone(),
    );
    ours.register("config_reloads", "Reloads of the settings", reloads.clone());
    ours.register(
        "config_last_reload_successful",
        "0 while a refused file is newer than the settings",
        last_reload_worked.clone(),
    );
    let scrape = &mut Scrape(ours);
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    scrape.gauges("build_info", "The version", [(version, 1)]);
    scrape.gauge(
        "bpf_memory_bytes",
        "Kernel memory of the BPF maps and programs",
        bpf_memory() as f64,
    );
    scrape.gauge(
        "naming_delay_seconds",
        "Age of the newest samples in the history",
        state.naming_delay().as_secs_f64(),
    );
    sampling(scrape, state);
    history(scrape, state);
    state.instruments.push.write(scrape);
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes all");
    text
}

/// With its media type. In the format before OpenMetrics, a counter's comments have its whole name.
pub fn in_format(text: String, accepted: &str) -> (&'static str, String) {
    if accepted.contains("application/openmetrics-text") {
        return (OPEN_METRICS, text);
    }
    let counters = text
        .lines()
        .filter_map(|it| it.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    let counters = Vec::from_iter(counters);
    let renamed = |line: &str| match Vec::from_iter(line.splitn(4, ' '))[..] {
        ["#", kind, name, rest] if counters.contains(&name) => {
            format!("# {kind} {name}_total {rest}\n")
        }
        _ => format!("{line}\n"),
    };
    let lines = text.lines().filter(|it| *it != "# EOF");
    (OLDER_TEXT, lines.map(renamed).collect())
}

fn sampling(scrape: &mut Scrape<'_>, state: &State) {
    let status = state.status();
    counts(scrape, &status.stats);
    let lost = [
        ("buffer_full", status.stats.buffer_full()),
        ("naming_behind", status.stats.naming_behind),
    ];
    scrape.by_reason("samples_lost", "Samples that are in no profile", lost);
    scrape.counter(
        "processes_missed",
        "Processes that ended before they were looked at",
        status.processes_missed as f64,
    );
    let (profiled, refused): (Vec<_>, Vec<_>) =
        status.targets.iter().partition(|it| it.problem.is_none());
    let kinds = [
        ("dotnet", Some(AsyncCode::Dotnet)),
        ("sdk", Some(AsyncCode::Sdk)),
        ("none", None),
    ];
    let kinds = kinds.map(|(name, kind)| {
        let count = profiled.iter().filter(|it| it.runtime == kind).count();
        (vec![("runtime", name.into())], count as u64)
    });
    scrape.gauges("targets", "Processes that are profiled", kinds);
    scrape.gauge(
        "targets_refused",
        "Processes that are chosen and cannot be profiled",
        refused.len() as f64,
    );
}

fn counts(scrape: &mut Scrape<'_>, stats: &Stats) {
    let fields = serde_json::to_value(stats).expect("all its keys are text");
    for (field, name, help) in COUNTS {
        match &fields[field] {
            Value::Object(reasons) => {
                let counts = reasons
                    .iter()
                    .map(|(it, count)| (&**it, count.as_u64().unwrap_or(0)));
                scrape.by_reason(name, help, counts);
            }
            number => scrape.counter(name, help, number.as_f64().unwrap_or(0.0)),
        }
    }
}

fn history(scrape: &mut Scrape<'_>, state: &State) {
    let history = state.history();
    let counts = history.counts;
    scrape.gauge(
        "history_bytes",
        "Size of the history",
        history.bytes() as f64,
    );
    scrape.counter(
        "history_write_failures",
        "Writes that the disk has refused",
        counts.write_failures as f64,
    );
    scrape.counter(
        "history_samples_dropped",
        "Samples that neither the disk nor memory had room for",
        counts.samples_dropped as f64,
    );
    let removed = [
        ("age", counts.removed_for_age),
        ("size", counts.removed_for_size),
    ];
    scrape.by_reason(
        "history_captures_removed",
        "Captures that were past a limit",
        removed,
    );
}

/// Under the names that Prometheus's own libraries give them.
fn own_process(scrape: &mut Scrape<'_>, started: SystemTime) {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    let status = Proc::own().status().ok();
    let bytes = |field| {
        status
            .as_ref()
            .and_then(|it| kibibytes(it.field(field)?))
            .unwrap_or(0) as f64
    };
    let start = started.duration_since(UNIX_EPOCH).unwrap_or_default();
    let descriptors = Proc::own().descriptors().unwrap_or_default().len();
    scrape.counter(
        "process_cpu_seconds",
        "CPU time of the daemon",
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9,
    );
    scrape.gauge(
        "process_resident_memory_bytes",
        "Resident memory",
        bytes("VmRSS"),
    );
    scrape.gauge(
        "process_resident_memory_max_bytes",
        "Resident memory at its peak",
        bytes("VmHWM"),
    );
    scrape.gauge("process_open_fds", "Open descriptors", descriptors as f64);
    scrape.gauge(
        "process_start_time_seconds",
        "Start, since 1970",
        start.as_secs_f64(),
    );
}

fn kibibytes(text: &str) -> Option<u64> {
    Some(text.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn bpf_memory() -> u64 {
    let descriptors = Proc::own().descriptors().unwrap_or_default();
    let of_bpf =
        (descriptors.iter()).filter(|it| it.1.to_string_lossy().starts_with("anon_inode:bpf-"));
    // By id, since several descriptors can lead to one map.
    let sizes = of_bpf.filter_map(|(name, _)| {
        let info =
            std::fs::read_to_string(format!("/proc/self/{}", name.replace("fd", "fdinfo"))).ok()?;
        let id = info
            .lines()
            .find(|it| it.starts_with("map_id:") || it.starts_with("prog_id:"))?;
        let bytes = info.lines().find_map(|it| it.strip_prefix("memlock:"))?;
        Some((id.to_owned(), bytes.trim().parse::<u64>().ok()?))
    });
    std::collections::BTreeMap::from_iter(sizes).values().sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_count_of_a_recording_has_a_metric() {
        let fields = serde_json::to_value(super::Stats::default()).unwrap();
        let mut fields = Vec::from_iter(fields.as_object().unwrap().keys().map(String::as_str));
        let all = fields.len();
        fields.retain(|field| !super::COUNTS.iter().any(|it| it.0 == *field));
        fields.sort_unstable();
        // Sums over the reasons, and what is no count.
        assert_eq!(
            fields,
            [
                "context_lost",
                "frequency",
                "lost",
                "mode",
                "naming_behind",
                "seconds",
                "truncated"
            ]
        );
        assert_eq!(all, fields.len() + super::COUNTS.len());
    }
}
