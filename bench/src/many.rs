//! Whether the agent's time and memory grow faster than the processes and threads that it records.

use std::process::Command;

use awaitscope_tests::{Target, agent, fixture};

use crate::runs::Runs;
use crate::usage;

const ROUNDS: usize = 3;
const SECONDS: &str = "5";
/// Processes, and threads of each. Each pair has a tenth first.
const CROWDS: [[(u32, u32); 2]; 2] = [[(100, 1), (1000, 1)], [(1, 200), (1, 2000)]];

#[derive(Default)]
struct Row {
    samples: Runs,
    cpu_seconds: Runs,
    megabytes: Runs,
}

pub fn measure() {
    println!("{SECONDS} s at 997 Hz; median and range of {ROUNDS} interleaved runs\n");
    println!(
        "| processes | threads of each | samples | CPU time, s | peak memory, MB | times the tenth's time, memory |"
    );
    println!("|---|---|---|---|---|---|");
    for crowds in CROWDS {
        let mut rows = crowds.map(|_| Row::default());
        for _ in 0..ROUNDS {
            (rows.iter_mut().zip(crowds)).for_each(|(row, crowd)| row.record(crowd));
        }
        let growth = |runs: fn(&Row) -> &Runs| runs(&rows[1]).median() / runs(&rows[0]).median();
        let (time, memory) = (growth(|it| &it.cpu_seconds), growth(|it| &it.megabytes));
        let growths = [String::new(), format!("{time:.1}, {memory:.1}")];
        for ((row, (processes, threads)), growth) in rows.iter().zip(crowds).zip(growths) {
            println!(
                "| {processes} | {threads} | {:.0} | {} | {} | {growth} |",
                row.samples.median(),
                row.cpu_seconds.show(2),
                row.megabytes.show(0),
            );
        }
    }
    println!();
}

impl Row {
    fn record(&mut self, (processes, threads): (u32, u32)) {
        let size = [processes, threads].map(|it| it.to_string());
        let mut crowd = Target::start(Command::new(fixture("crowd")).args(size));
        let folder = tempfile::tempdir().unwrap();
        let mut record = Command::new(agent());
        record.args(["record", "-d", SECONDS, "-F", "997", "-o", "a.folded"]);
        record.args(["--stats", "a.json", "-p", &crowd.read_line()]);
        let usage = usage::measure(record.current_dir(&folder));
        let stats = std::fs::read(folder.path().join("a.json")).unwrap();
        let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
        let stat = |name| stats[name].as_f64().unwrap();
        assert!((stat("lost") + stat("truncated")) * 100.0 < stat("samples"));
        self.samples.add(stat("samples"));
        (self.cpu_seconds).add(usage.cpu_seconds + stat("sampler_seconds"));
        self.megabytes.add(usage.megabytes);
    }
}
