//! awaitscope beside perf with DWARF stacks, from the attach to named stacks, on the example service.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Shop, agent, program};

use crate::runs::Runs;
use crate::usage::{self, Usage};

const ROUNDS: usize = 3;
const SECONDS: f64 = 10.0;
const HERTZ: &str = "997";
/// In the order in which they run. The first fills the cache for the others.
const OURS: [(&str, &[&str]); 3] = [
    (
        "awaitscope to `.folded`, with an empty cache",
        &["a.folded"],
    ),
    ("awaitscope to `.folded`", &["a.folded"]),
    ("awaitscope to `.html` and a capture", &["a.html", CAPTURE]),
];
const CAPTURE: &str = "a.awaitscope";
const PERF: [(&str, &str); 2] = [
    ("perf, without inlined frames", "--no-inline"),
    ("perf, with inlined frames", "--inline"),
];

struct Run {
    usage: Usage,
    samples: f64,
    whole: f64,
    /// Of the file that has every sample.
    bytes: Option<u64>,
}

#[derive(Default)]
struct Row {
    cpu_seconds: Runs,
    megabytes: Runs,
    seconds_to_end: Runs,
    whole_percent: Runs,
    samples: Runs,
    sample_bytes: Option<Runs>,
}

impl Row {
    fn add(&mut self, run: Run) {
        self.cpu_seconds.add(run.usage.cpu_seconds);
        self.megabytes.add(run.usage.megabytes);
        self.seconds_to_end.add(run.usage.seconds_to_end);
        self.whole_percent.add(100.0 * run.whole / run.samples);
        self.samples.add(run.samples);
        if let Some(bytes) = run.bytes {
            (self.sample_bytes.get_or_insert_default()).add(bytes as f64 / run.samples);
        }
    }
}

pub fn measure() {
    let shop = Shop::start(&program("shop"));
    let pid = shop.service.id().to_string();
    let mut ours = OURS.map(|(name, _)| (name, Row::default()));
    let mut peers = PERF.map(|(name, _)| (name, Row::default()));
    for _ in 0..ROUNDS {
        let folder = tempfile::tempdir().unwrap();
        for ((_, outputs), (_, row)) in OURS.iter().zip(&mut ours) {
            row.add(awaitscope(&pid, outputs, folder.path()));
        }
        let recorded = perf_record(&pid, folder.path());
        for ((_, inlining), (_, row)) in PERF.iter().zip(&mut peers) {
            row.add(perf_script(recorded, inlining, folder.path()));
        }
    }

    println!(
        "The example service, {SECONDS} s at {HERTZ} Hz; median and range of {ROUNDS} interleaved runs\n\n\
         | profiler | samples | CPU time, s | share of perf's | peak memory, MB | from the stop to the end, s | bytes a sample | whole stacks, % |\n\
         |---|---|---|---|---|---|---|---|"
    );
    for (name, row) in ours.iter().chain(&peers) {
        let bytes = row.sample_bytes.as_ref().map(Runs::median);
        println!(
            "| {name} | {:.0} | {} | {:.2} | {} | {} | {} | {:.1} |",
            row.samples.median(),
            row.cpu_seconds.show(2),
            row.cpu_seconds.median() / peers[0].1.cpu_seconds.median(),
            row.megabytes.show(0),
            row.seconds_to_end.show(2),
            bytes.map_or(String::new(), |bytes| format!("{bytes:.1}")),
            row.whole_percent.median(),
        );
    }
    println!();
}

fn awaitscope(pid: &str, outputs: &[&str], folder: &Path) -> Run {
    let mut record = Command::new(agent());
    record.args(["record", "-p", pid, "-F", HERTZ, "--stats", "a.json"]);
    record.args(outputs.iter().flat_map(|output| ["-o", output]));
    record
        .env("AWAITSCOPE_CACHE_DIR", folder)
        .current_dir(folder);
    let mut usage = usage::interrupted_after(SECONDS, &mut record);
    let stats: serde_json::Value =
        serde_json::from_reader(File::open(folder.join("a.json")).unwrap()).unwrap();
    let stat = |name| stats[name].as_f64().unwrap();
    // The BPF program runs on the app's time. perf's copy of each stack does too, but has no counter.
    usage.cpu_seconds += stat("sampler_seconds");
    Run {
        usage,
        samples: stat("samples") + stat("lost"),
        whole: stat("samples") - stat("truncated"),
        bytes: (outputs.contains(&CAPTURE)).then(|| folder.join(CAPTURE).metadata().unwrap().len()),
    }
}

fn perf_record(pid: &str, folder: &Path) -> Usage {
    let mut perf = Command::new("perf");
    // Without a name, perf takes a pipe for its file.
    perf.args(["record", "-o", "perf.data", "-N", "-e", "cpu-clock"]);
    perf.args(["--call-graph", "dwarf", "-F", HERTZ, "-p", pid]);
    usage::interrupted_after(SECONDS, perf.current_dir(folder))
}

fn perf_script(recorded: Usage, inlining: &str, folder: &Path) -> Run {
    let text = folder.join("perf.txt");
    let mut perf = Command::new("perf");
    perf.args(["script", "-i", "perf.data", inlining])
        .current_dir(folder)
        .stdout(File::create(&text).unwrap());
    let usage = recorded.then(usage::of_plain(&mut perf));
    let (samples, whole) = count_stacks(File::open(text).unwrap());
    Run {
        usage,
        samples,
        whole,
        bytes: Some(folder.join("perf.data").metadata().unwrap().len()),
    }
}

/// By line: a child inherits the peak memory of the process that starts it.
fn count_stacks(text: File) -> (f64, f64) {
    use std::io::BufRead;
    let (mut samples, mut whole, mut at_root) = (0.0, 0.0, false);
    for line in std::io::BufReader::new(text).lines().map(Result::unwrap) {
        if line.is_empty() {
            samples += 1.0;
            whole += f64::from(std::mem::take(&mut at_root));
        }
        at_root |= [" _start+", "clone3+", "clone+", "start_thread+"]
            .iter()
            .any(|root| line.contains(root));
    }
    (samples, whole)
}
