//! awaitscope beside perf with DWARF stacks, from the attach to named stacks, on the example service.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Target, agent, program, wait_for_cpu_time};

use crate::runs::Runs;
use crate::usage::{self, Usage};

const ROUNDS: usize = 3;
const SECONDS: &str = "10";
const HERTZ: &str = "997";

#[derive(Default)]
struct Row {
    cpu_seconds: Runs,
    megabytes: Runs,
    whole_percent: Runs,
    samples: Runs,
}

impl Row {
    fn add(&mut self, (usage, samples, whole): (Usage, f64, f64)) {
        self.cpu_seconds.add(usage.cpu_seconds);
        self.megabytes.add(usage.megabytes);
        self.whole_percent.add(100.0 * whole / samples);
        self.samples.add(samples);
    }
}

pub fn measure() {
    let mut shop = Target::start(&mut Command::new(program("shop")));
    let _load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
    wait_for_cpu_time(shop.id(), 1.0);
    let pid = shop.id().to_string();

    let [mut ours, mut plain, mut inlined] = std::array::from_fn(|_| Row::default());
    for _ in 0..ROUNDS {
        let folder = tempfile::tempdir().unwrap();
        ours.add(awaitscope(&pid, folder.path()));
        let recorded = perf_record(&pid, folder.path());
        plain.add(perf_script(recorded, "--no-inline", folder.path()));
        inlined.add(perf_script(recorded, "--inline", folder.path()));
    }

    println!(
        "The example service, {SECONDS} s at {HERTZ} Hz; median and range of {ROUNDS} interleaved runs\n"
    );
    println!(
        "| profiler | samples | CPU time, s | peak memory, MB | whole stacks, % | awaitscope's share: CPU, memory |"
    );
    println!("|---|---|---|---|---|---|");
    for (name, row) in [
        ("awaitscope, with inlined frames", &ours),
        ("perf, without inlined frames", &plain),
        ("perf, with inlined frames", &inlined),
    ] {
        println!(
            "| {name} | {:.0} | {} | {} | {} | {:.2}, {:.2} |",
            row.samples.median(),
            row.cpu_seconds.show(2),
            row.megabytes.show(0),
            row.whole_percent.show(1),
            ours.cpu_seconds.median() / row.cpu_seconds.median(),
            ours.megabytes.median() / row.megabytes.median(),
        );
    }
    println!();
}

/// Returns the cost, the samples, and how many of them are whole.
fn awaitscope(pid: &str, folder: &Path) -> (Usage, f64, f64) {
    let mut record = Command::new(agent());
    record.args(["record", "-p", pid, "-d", SECONDS, "-F", HERTZ]);
    let mut usage = usage::measure(
        record
            .args(["-o", "a.folded", "--stats", "a.json"])
            .current_dir(folder),
    );
    let stats: serde_json::Value =
        serde_json::from_reader(File::open(folder.join("a.json")).unwrap()).unwrap();
    let stat = |name| stats[name].as_f64().unwrap();
    // The BPF program runs on the app's time. perf's copy of each stack does too, but has no counter.
    usage.cpu_seconds += stat("sampler_seconds");
    (
        usage,
        stat("samples") + stat("lost"),
        stat("samples") - stat("truncated"),
    )
}

fn perf_record(pid: &str, folder: &Path) -> Usage {
    let mut perf = Command::new("perf");
    perf.args([
        "record",
        "--no-buildid-cache",
        "-e",
        "cpu-clock",
        "--call-graph",
        "dwarf",
    ]);
    usage::measure(
        perf.args(["-F", HERTZ, "-p", pid, "--", "sleep", SECONDS])
            .current_dir(folder),
    )
}

fn perf_script(recorded: Usage, inlining: &str, folder: &Path) -> (Usage, f64, f64) {
    let text = folder.join("perf.txt");
    let mut perf = Command::new("perf");
    perf.args(["script", inlining])
        .current_dir(folder)
        .stdout(File::create(&text).unwrap());
    let usage = recorded.then(usage::measure(&mut perf));
    let (samples, whole) = count_stacks(File::open(text).unwrap());
    (usage, samples, whole)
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
