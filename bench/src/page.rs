//! How soon the page shows a profile of many distinct stacks, beside other viewers of the same one.

use std::process::Command;

use awaitscope_tests::{Record, Target, fixture, workspace};

use crate::runs::Runs;

const ROUNDS: usize = 3;
const FEWEST_STACKS: usize = 100_000;
/// What `opening.js` calls it, its name, and its file.
const VIEWERS: [(&str, &str, &str); 3] = [
    ("html", "the page", "maze.html"),
    ("speedscope", "speedscope", "maze.speedscope.json"),
    ("svg", "inferno's SVG", "maze.svg"),
];

pub fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let mut record = Record::new().quiet().args(["-F", "9973"]);
    for (.., file) in VIEWERS {
        record = record.args(["-o".into(), folder.path().join(file)]);
    }
    let mut maze = Target::start(&mut Command::new(fixture("maze")));
    assert_eq!(maze.read_line(), "ready");
    let stacks = record.for_cpu_time(maze.id(), 11.0).stacks.len();
    drop(maze);
    assert!(stacks >= FEWEST_STACKS, "only {stacks} distinct stacks");

    let mut node = Command::new("node");
    node.arg(workspace().join("tests/web/page/opening.js"));
    node.arg(ROUNDS.to_string()).current_dir(&folder);
    let done = node.output().unwrap();
    let complaints = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success(), "{complaints}");
    let printed = String::from_utf8(done.stdout).unwrap();
    let times = VIEWERS.map(|(key, ..)| {
        let mut runs = Runs::default();
        for time in printed.lines().filter_map(|line| line.strip_prefix(key)) {
            runs.add(time.trim().parse::<f64>().unwrap() / 1000.0);
        }
        runs
    });

    println!("Opening {stacks} distinct stacks in Chromium; median and range of {ROUNDS} runs\n");
    println!("| viewer | file, MB | to the first picture, s | the page's share of that time |");
    println!("|---|---|---|---|");
    for ((_, name, file), runs) in VIEWERS.iter().zip(&times) {
        let megabytes = folder.path().join(file).metadata().unwrap().len() as f64 / 1e6;
        let (time, share) = (runs.show(2), times[0].median() / runs.median());
        println!("| {name} | {megabytes:.1} | {time} | {share:.2} |");
    }
    println!();
}
