//! The counts of a recording, as metrics.

use serde_json::Value;

use super::Scrape;
use crate::stats::Stats;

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

pub fn write(scrape: &mut Scrape<'_>, stats: &Stats) {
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
