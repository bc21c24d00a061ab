//! Counts samples and all that was lost. `docs/record.md` describes each field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use awaitscope_dotnet::async_profiler::Joiner;
use awaitscope_ebpf::Counters;
use awaitscope_stitch::{Context, LogicalStack};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::Mode;
use crate::spent::Spent;

/// `docs/dotnet-waiting.md` has the measurement.
const SECONDS_PER_TASK_EVENT: f64 = 3e-6;

/// In `truncated_by`: the stack was deeper than the part that perf copied.
pub const COPY_TOO_SHORT: &str = "copy_too_short";

type ByReason = BTreeMap<Cow<'static, str>, u64>;

/// What `--stats` writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub mode: Mode,
    pub samples: u64,
    pub taken: u64,
    pub lost: u64,
    /// Of those.
    pub naming_behind: u64,
    pub truncated: u64,
    pub joined: u64,
    pub joined_in_part: u64,
    pub context_lost: u64,
    pub truncated_by: ByReason,
    pub context_lost_by: ByReason,
    pub frame_pointer_walks: u64,
    pub stacks_copied: u64,
    #[serde(flatten)]
    pub rings: RingLosses,
    #[serde(flatten)]
    pub dotnet: DotnetCounts,
    #[serde(flatten)]
    pub waits: WaitTimes,
    pub notice_gaps: u64,
    pub throttles: u64,
    pub children_refused: u64,
    pub cpus_started: u64,
    pub unsampled_seconds: f64,
    pub frequency: u32,
    pub seconds: f64,
    pub sampler_seconds: f64,
    /// The weight that passes the filters, as a `.folded` file counts it.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub selected: Option<u64>,
}

/// The time off the CPU, and what is missing of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitTimes {
    pub waiting_seconds: f64,
    pub runnable_seconds: f64,
    pub blocked_seconds: f64,
    /// Of those three.
    pub context_lost_seconds: f64,
    pub waits_lost_by: ByReason,
}

impl WaitTimes {
    /// Counts waits, or tasks, whose time is in no stack.
    pub fn lose(&mut self, reason: &'static str, count: u64) {
        if count > 0 {
            let total = self.waits_lost_by.entry(reason.into()).or_default();
            *total = total.saturating_add(count);
        }
    }

    fn count(&mut self, spent: Spent, context: Context) {
        let (total, nanoseconds) = match spent {
            Spent::Waiting(time, _) => (&mut self.waiting_seconds, time),
            Spent::Runnable(time) => (&mut self.runnable_seconds, time),
            Spent::Blocked(time) => (&mut self.blocked_seconds, time),
            Spent::Cpu | Spent::Poll(_) | Spent::Parked(..) => return,
        };
        let seconds = Duration::from_nanos(nanoseconds).as_secs_f64();
        *total += seconds;
        if matches!(context, Context::Lost(_)) {
            self.context_lost_seconds += seconds;
        }
    }

    fn seconds(&self) -> f64 {
        self.waiting_seconds + self.runnable_seconds + self.blocked_seconds
    }

    pub fn lost(&self) -> u64 {
        let counts = self.waits_lost_by.values();
        counts.copied().fold(0, u64::saturating_add)
    }

    fn summary(&self) -> String {
        format!(
            "{:.3} s suspended, {:.3} s runnable, {:.3} s blocked, {:.1}% of it without its async context, {} waits lost",
            self.waiting_seconds,
            self.runnable_seconds,
            self.blocked_seconds,
            100.0 * self.context_lost_seconds / self.seconds().max(f64::MIN_POSITIVE),
            self.lost()
        )
    }
}

/// What apps could not tell through their rings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RingLosses {
    pub records_dropped: u64,
    pub threads_refused: u64,
    pub chains_refused: u64,
}

impl RingLosses {
    /// Adds what was lost between two readings of a ring, which may lie.
    pub fn add_between(&mut self, before: Self, after: Self) {
        let add = |total: &mut u64, before, after: u64| {
            *total = total.saturating_add(after.saturating_sub(before));
        };
        add(
            &mut self.records_dropped,
            before.records_dropped,
            after.records_dropped,
        );
        add(
            &mut self.threads_refused,
            before.threads_refused,
            after.threads_refused,
        );
        add(
            &mut self.chains_refused,
            before.chains_refused,
            after.chains_refused,
        );
    }
}

/// What came from .NET runtimes, and what did not.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DotnetCounts {
    pub async_records: u64,
    pub events_dropped: u64,
    pub events_malformed: u64,
    pub threads_broken: u64,
    pub contexts_evicted: u64,
    pub sessions_failed: u64,
    pub task_events: u64,
    /// These go into [`WaitTimes`].
    #[serde(skip)]
    pub task_events_lost: u64,
    #[serde(skip)]
    pub tasks_evicted: u64,
    #[serde(skip)]
    pub tasks_unread: u64,
    #[serde(skip)]
    pub waits_unrecorded: u64,
}

impl DotnetCounts {
    pub fn of<T>(joiner: &Joiner<T>) -> Self {
        let stats = joiner.stats();
        Self {
            async_records: stats.records,
            events_dropped: stats.dropped_events,
            events_malformed: stats.malformed_buffers + joiner.code().refused(),
            threads_broken: stats.broken_threads,
            contexts_evicted: stats.evicted_contexts,
            waits_unrecorded: stats.lost_waits,
            ..Self::default()
        }
    }

    /// A target may claim any number of dropped events.
    pub fn add(&mut self, other: Self) {
        for (total, more) in [
            (&mut self.async_records, other.async_records),
            (&mut self.events_dropped, other.events_dropped),
            (&mut self.events_malformed, other.events_malformed),
            (&mut self.threads_broken, other.threads_broken),
            (&mut self.contexts_evicted, other.contexts_evicted),
            (&mut self.sessions_failed, other.sessions_failed),
            (&mut self.task_events, other.task_events),
            (&mut self.task_events_lost, other.task_events_lost),
            (&mut self.tasks_evicted, other.tasks_evicted),
            (&mut self.tasks_unread, other.tasks_unread),
            (&mut self.waits_unrecorded, other.waits_unrecorded),
        ] {
            *total = total.saturating_add(more);
        }
    }
}

impl Stats {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            ..Self::default()
        }
    }

    /// Adds the counts of another recording.
    pub fn add(&mut self, other: &Self) {
        let frequency = self.frequency.max(other.frequency);
        *self = self.combined(other, u64::saturating_add, |one, other| one + other);
        self.frequency = frequency;
    }

    /// What was counted after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rest = self.combined(earlier, u64::saturating_sub, |all, part| {
            (all - part).max(0.0)
        });
        rest.frequency = self.frequency;
        for reasons in [
            &mut rest.truncated_by,
            &mut rest.context_lost_by,
            &mut rest.waits.waits_lost_by,
        ] {
            reasons.retain(|_, count| *count > 0);
        }
        rest
    }

    fn combined(
        &self,
        other: &Self,
        counts: fn(u64, u64) -> u64,
        times: fn(f64, f64) -> f64,
    ) -> Self {
        let json = |stats: &Self| serde_json::to_value(stats).expect("all its keys are text");
        let mut result = json(self);
        combine(&mut result, &json(other), counts, times);
        // Only a sum of seconds past all range is no number.
        serde_json::from_value(result).unwrap_or_else(|_| self.clone())
    }

    /// Counts a sample. `walk_end` says why its physical stack ended, and `reason` why it lacks callers.
    pub fn count<A>(
        &mut self,
        stack: &LogicalStack<A>,
        spent: Spent,
        walk_end: &'static str,
        reason: Option<&'static str>,
    ) {
        if spent != Spent::Cpu {
            return self.waits.count(spent, stack.context);
        }
        self.samples += 1;
        if stack.truncated {
            let joined = matches!(stack.context, Context::Joined { .. });
            let reason = if joined {
                reason.unwrap_or("long_chain")
            } else {
                walk_end
            };
            self.truncated += 1;
            *self.truncated_by.entry(reason.into()).or_default() += 1;
        }
        match stack.context {
            Context::Joined { partial } => {
                self.joined += 1;
                self.joined_in_part += u64::from(partial);
            }
            Context::Lost(loss) => {
                self.context_lost += 1;
                *self
                    .context_lost_by
                    .entry(reason.unwrap_or(loss.name()).into())
                    .or_default() += 1;
            }
            Context::None | Context::Dispatcher => {}
        }
    }

    /// Counts a sample that the naming thread has no room for.
    pub fn lose_unnamed(&mut self, spent: Spent) {
        if spent != Spent::Cpu {
            return self.waits.lose("naming_behind", 1);
        }
        self.naming_behind += 1;
        self.lost += 1;
    }

    pub fn add_dotnet(&mut self, counts: DotnetCounts) {
        self.dotnet.add(counts);
        self.waits.lose("task_events_lost", counts.task_events_lost);
        self.waits.lose("tasks_evicted", counts.tasks_evicted);
        self.waits.lose("tasks_unread", counts.tasks_unread);
        self.waits.lose("not_recorded", counts.waits_unrecorded);
    }

    /// Those of the lost that the kernel had no room for.
    pub fn buffer_full(&self) -> u64 {
        self.lost.saturating_sub(self.naming_behind)
    }

    /// Takes over what the BPF programs have counted.
    pub fn take_counters(&mut self, counters: Counters) {
        self.taken = counters.samples;
        self.lost = counters.samples_lost + self.naming_behind;
        self.stacks_copied = counters.stacks_copied;
        self.children_refused = counters.children_refused;
        self.sampler_seconds = Duration::from_nanos(counters.nanoseconds).as_secs_f64();
    }

    /// The figures that say how far the profile can be trusted.
    pub fn summary(&self) -> String {
        match self.mode {
            Mode::Cpu => self.cpu_summary(),
            Mode::Wait => self.waits.summary(),
            Mode::Wall => format!("{}; {}", self.cpu_summary(), self.waits.summary()),
        }
    }

    fn cpu_summary(&self) -> String {
        let share = |part: u64| 100.0 * part as f64 / self.samples.max(1) as f64;
        let context_lost = match self.context_lost {
            0 => String::new(),
            count => format!("{:.1}% without their async context, ", share(count)),
        };
        format!(
            "{} samples, {:.1}% joined, {context_lost}{:.1}% truncated, {} lost",
            self.samples,
            share(self.joined),
            share(self.truncated),
            self.lost
        )
    }

    /// What the recording has cost the apps, if that is notable.
    pub fn cost(&self) -> Option<String> {
        let events = self.dotnet.task_events;
        let seconds = events as f64 * SECONDS_PER_TASK_EVENT;
        let what = match self.mode {
            Mode::Cpu => "callers from a file",
            Mode::Wait | Mode::Wall => "waits",
        };
        (events > 0).then(|| {
            format!(
                "{what} before .NET 11 are dear: {events} task events took about {seconds:.2} s of the app's CPU time, or {:.0}% of a core, at the {:.0} µs each that a web service pays",
                100.0 * seconds / self.seconds.max(f64::MIN_POSITIVE),
                1e6 * SECONDS_PER_TASK_EVENT
            )
        })
    }

    /// What the user should know beside the summary, each with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        let losses = [
            (
                self.buffer_full(),
                "samples did not fit in the buffer; lower -F",
            ),
            (
                self.naming_behind,
                "samples were lost while too many waited for their names; lower -F, or give awaitscope more memory or CPU time",
            ),
            (
                self.truncated_by.get(COPY_TOO_SHORT).copied().unwrap_or(0),
                "stacks were deeper than perf's copy of them; record with --call-graph dwarf,65528",
            ),
            (
                self.throttles,
                "times the kernel paused sampling, so some time is missing; lower -F",
            ),
            (
                self.dotnet.events_dropped,
                ".NET events were dropped, so names, callers or waits are missing; lower the load, or give awaitscope more CPU time",
            ),
            (
                self.children_refused,
                "child processes were not recorded, because too many ran at once; record fewer at a time",
            ),
        ];
        let happened = losses.iter().filter(|(count, _)| *count > 0);
        let idle = "the target used next to no CPU time; put it under load, or record for longer";
        let idle =
            (self.mode == Mode::Cpu && self.samples + self.lost == 0).then(|| idle.to_owned());
        let no_waits = "no task was seen to wait; waiting time needs .NET, or tasks that are spawned through the SDK";
        let no_waits =
            (self.mode.has_waits() && self.waits.seconds() == 0.0).then(|| no_waits.to_owned());
        let unsampled = (self.cpus_started > 0).then(|| {
            format!(
                "CPUs came online, and ran unsampled for at most {:.2} s in all; keep them online for a whole profile",
                self.unsampled_seconds
            )
        });
        happened
            .map(|(count, what)| format!("{count} {what}"))
            .chain(unsampled)
            .chain(idle)
            .chain(no_waits)
            .collect()
    }
}

fn combine(
    total: &mut Value,
    other: &Value,
    counts: fn(u64, u64) -> u64,
    times: fn(f64, f64) -> f64,
) {
    match (total, other) {
        (Value::Object(totals), Value::Object(others)) => {
            for (name, other) in others {
                combine(totals.entry(name).or_insert(0.into()), other, counts, times);
            }
        }
        (total, Value::Number(other)) => {
            *total = match total.as_u64().zip(other.as_u64()) {
                Some((total, other)) => counts(total, other).into(),
                None => times(total.as_f64().unwrap_or(0.0), other.as_f64().unwrap_or(0.0)).into(),
            }
        }
        _ => {}
    }
}
