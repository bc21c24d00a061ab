//! `/metrics`. `docs/http.md` lists them.

mod counts;
mod own;

use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::push;
use super::state::State;
use crate::capture::AsyncCode;

const OLDER_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    own::process(&mut Scrape(&mut registry), state.instruments.started);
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
        own::bpf_memory() as f64,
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
    counts::write(scrape, &status.stats);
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
