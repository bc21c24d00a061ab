//! An hour of samples beside a tenth of that: what `record` and `report` take for each.

use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Shop, agent, program};

use crate::runs::Runs;
use crate::usage;

/// Two busy cores give an hour's samples of 99 Hz in 18 s.
const HERTZ: &str = "20000";
const SECONDS: [f64; 2] = [1.9, 19.0];
const ROUNDS: usize = 3;
const ROWS: [(&str, usize); 7] = [
    ("samples", 0),
    ("`record`: CPU time, s", 2),
    ("`record`: peak memory, MB", 0),
    ("from the stop to the page, s", 2),
    ("the capture, MB", 2),
    ("`report` to a page: CPU time, s", 2),
    ("`report` to a page: peak memory, MB", 0),
];

pub fn measure() {
    let shop = Shop::start(&program("shop"));
    let mut columns = SECONDS.map(|_| ROWS.map(|_| Runs::default()));
    for _ in 0..ROUNDS {
        for (seconds, column) in SECONDS.into_iter().zip(&mut columns) {
            let folder = tempfile::tempdir().unwrap();
            let figures = run(shop.service.id(), seconds, folder.path());
            (column.iter_mut().zip(figures)).for_each(|(runs, figure)| runs.add(figure));
        }
    }
    println!(
        "The example service at {HERTZ} Hz; median and range of {ROUNDS} interleaved runs\n\n\
         | | a tenth | an hour | times |\n|---|---|---|---|"
    );
    let [tenths, hours] = columns;
    for ((name, decimals), (tenth, hour)) in ROWS.into_iter().zip(tenths.iter().zip(&hours)) {
        let (times, shown) = (hour.median() / tenth.median(), tenth.show(decimals));
        println!(
            "| {name} | {shown} | {} | {times:.1} |",
            hour.show(decimals)
        );
    }
    println!();
}

fn run(pid: u32, seconds: f64, folder: &Path) -> [f64; ROWS.len()] {
    let mut record = Command::new(agent());
    record.args(["record", "-p", &pid.to_string(), "-F", HERTZ]);
    record.args(["-o", "a.html", "-o", "a.awaitscope", "--stats", "a.json"]);
    let recorded = usage::interrupted_after(seconds, record.current_dir(folder));
    let mut report = Command::new(agent());
    report.args(["report", "a.awaitscope", "-o", "b.html"]);
    let reported = usage::measure(report.current_dir(folder));
    let stats = std::fs::read(folder.join("a.json")).unwrap();
    let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
    [
        stats["samples"].as_f64().unwrap(),
        recorded.cpu_seconds,
        recorded.megabytes,
        recorded.seconds_to_end,
        folder.join("a.awaitscope").metadata().unwrap().len() as f64 / 1e6,
        reported.cpu_seconds,
        reported.megabytes,
    ]
}
