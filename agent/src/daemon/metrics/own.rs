//! What the daemon itself takes.

use std::time::{SystemTime, UNIX_EPOCH};

use awaitscope_proc::Proc;
use rustix::time::{ClockId, clock_gettime};

use super::Scrape;

/// Under the names that Prometheus's own libraries give them.
pub fn process(scrape: &mut Scrape<'_>, started: SystemTime) {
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

pub fn bpf_memory() -> u64 {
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
