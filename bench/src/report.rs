//! `report` on a capture of a million samples, beside `perf report` on as many of the same service.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use awaitscope_tests::{Record, Shop, agent, program};

use crate::runs::Runs;
use crate::usage;

const SAMPLES: u64 = 1_000_000;
const HERTZ: u64 = 20_000;
const ROUNDS: usize = 3;
const OUTPUTS: [&str; 7] = [
    "html",
    "svg",
    "folded",
    "pb.gz",
    "speedscope.json",
    "firefox.json",
    "otlp.pb",
];

pub fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let samples = record(folder.path());
    let mut rows = [(); OUTPUTS.len() + 1].map(|()| (Runs::default(), Runs::default()));
    for _ in 0..ROUNDS {
        let ours = OUTPUTS.map(|extension| {
            let mut report = Command::new(agent());
            report.args(["report", "a.awaitscope", "-o", &format!("b.{extension}")]);
            report
        });
        let mut perf = Command::new("perf");
        perf.args([
            "report",
            "--input=perf.data",
            "--stdio",
            "--no-inline",
            "--no-children",
            "-g",
            "folded",
        ]);
        for (mut command, (seconds, megabytes)) in ours.into_iter().chain([perf]).zip(&mut rows) {
            let start = Instant::now();
            let used = usage::of_plain(command.current_dir(&folder).stdout(Stdio::null()));
            seconds.add(start.elapsed().as_secs_f64());
            megabytes.add(used.megabytes);
        }
    }

    let size = |name: &str| folder.path().join(name).metadata().unwrap().len() as f64;
    println!(
        "{samples} samples of the example service: {:.1} bytes each in the capture, {:.0} in the perf.data; median and range of {ROUNDS} interleaved runs\n",
        size("a.awaitscope") / samples as f64,
        size("perf.data") / samples as f64
    );
    println!(
        "| output | time, s | peak memory, MB | share of perf's time, memory |\n|---|---|---|---|"
    );
    let peer = &rows[OUTPUTS.len()];
    let names = OUTPUTS
        .map(|it| format!("`.{it}`"))
        .into_iter()
        .chain(["perf report".into()]);
    for (name, (seconds, megabytes)) in names.zip(&rows) {
        println!(
            "| {name} | {} | {:.0} | {:.2}, {:.2} |",
            seconds.show(2),
            megabytes.median(),
            seconds.median() / peer.0.median(),
            megabytes.median() / peer.1.median()
        );
    }
    println!();
}

/// Both profilers at once. Returns the number of samples in the capture.
fn record(folder: &Path) -> u64 {
    let shop = Shop::start(&program("shop"));
    let (pid, hertz) = (shop.service.id(), HERTZ.to_string());
    let mut perf = Command::new("perf");
    perf.args(["record", "-q", "-N", "-g", "-e", "cpu-clock", "-F", &hertz]);
    let mut perf = perf
        .args(["-o", "perf.data", "-p", &pid.to_string()])
        .current_dir(folder)
        .spawn()
        .unwrap();
    let record = Record::new()
        .quiet()
        .args(["-F", &hertz, "-o"])
        .args([folder.join("a.awaitscope")]);
    let samples = record
        .for_cpu_time(pid, 1.03 * (SAMPLES / HERTZ) as f64)
        .stat("samples");
    drop(shop);
    assert!(perf.wait().unwrap().success());
    assert!(
        samples >= SAMPLES,
        "{samples} samples; is kernel.perf_event_max_sample_rate lower?"
    );
    samples
}
