//! Whether time and memory grow faster than the number of live tasks.

use std::fs::File;
use std::process::Command;

use awaitscope_tests::agent;

use crate::polls::App;
use crate::runs::Runs;
use crate::usage;

const ROUNDS: usize = 3;
const SIZES: [u32; 2] = [100_000, 1_000_000];
const WAIT_SECONDS: f64 = 0.5;
const ROWS: [&str; 8] = [
    "bare tokio: CPU time to spawn and suspend them, s",
    "bare tokio: memory, MB",
    "with the SDK: CPU time, s",
    "with the SDK: memory, MB",
    "`tasks`: CPU time, s",
    "`tasks`: peak memory, MB",
    "`record --mode wait`: CPU time, s",
    "`record --mode wait`: peak memory, MB",
];

pub fn measure() {
    let mut runs = SIZES.map(|_| ROWS.map(|_| Runs::default()));
    for _ in 0..ROUNDS {
        for (tasks, runs) in SIZES.into_iter().zip(&mut runs) {
            let (_, bare) = park("bare", tasks);
            let (app, traced) = park("spawn", tasks);
            let figures = [bare, traced, list(&app, tasks), record(&app, tasks)].concat();
            (runs.iter_mut().zip(figures)).for_each(|(runs, figure)| runs.add(figure));
        }
    }
    println!("Live tasks; median and range of {ROUNDS} runs\n");
    println!("| | {} tasks | {} tasks | growth |", SIZES[0], SIZES[1]);
    println!("|---|---|---|---|");
    for (row, (few, many)) in ROWS.iter().zip(runs[0].iter().zip(&runs[1])) {
        let decimals = if row.ends_with("MB") { 0 } else { 2 };
        let growth = many.median() / few.median();
        let (few, many) = (few.show(decimals), many.show(decimals));
        println!("| {row} | {few} | {many} | {growth:.1} |");
    }
    println!();
}

/// An app with so many tasks, and the seconds and megabytes that they have taken.
fn park(variant: &str, tasks: u32) -> (App, [f64; 2]) {
    let mut app = App::start("worker");
    let before = resident_megabytes(app.id());
    let seconds = app.run(("park", tasks), variant) * f64::from(tasks) / 1e9;
    let megabytes = resident_megabytes(app.id()) - before;
    (app, [seconds, megabytes])
}

fn resident_megabytes(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmRSS:");
    words.nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

fn list(app: &App, tasks: u32) -> [f64; 2] {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(agent());
    command.args(["tasks", "--json", "-p", &app.id().to_string()]);
    let used = usage::of_plain(command.stdout(output.reopen().unwrap()));
    let listed: serde_json::Value = serde_json::from_reader(output).unwrap();
    assert_eq!(listed["tasks"], tasks + 1, "they and their spawner");
    [used.cpu_seconds, used.megabytes]
}

fn record(app: &App, tasks: u32) -> [f64; 2] {
    let folder = tempfile::tempdir().unwrap();
    let stats = folder.path().join("stats.json");
    let mut command = Command::new(agent());
    command
        .args(["record", "--mode", "wait", "-p", &app.id().to_string()])
        .args(["-d", &WAIT_SECONDS.to_string(), "-o"])
        .arg(folder.path().join("waits.folded"))
        .arg("--stats")
        .arg(&stats);
    let used = usage::measure(&mut command);
    let stats: serde_json::Value = serde_json::from_reader(File::open(stats).unwrap()).unwrap();
    let waited = stats["waiting_seconds"].as_f64().unwrap();
    assert!(waited > 0.99 * WAIT_SECONDS * f64::from(tasks), "{stats}");
    [used.cpu_seconds, used.megabytes]
}
