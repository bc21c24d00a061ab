//! What the SDK adds to a tokio poll and to a spawn, beside other crates that keep track of tasks.

use std::path::Path;
use std::process::Command;

use awaitscope_dotnet_sdk::Running;
use awaitscope_tests::actor::leases;
use awaitscope_tests::{Record, Recorder, program};

use crate::runs::Runs;

const ROUNDS: usize = 61;
/// Past the first spawns, which walk their stacks unasked.
const WARM_UP: u32 = 2000;
/// A run takes a few milliseconds, so that the machine's speed hardly changes between neighbours.
const POLLS: (&str, u32) = ("polls", 40_000);
const SPAWNS: (&str, u32) = ("spawns", 10_000);

/// The agent's mode, and the variants that run under it.
const ROWS: [(&str, &[&str]); 3] = [
    (
        "none",
        &[
            "bare-again",
            "spawn",
            "frame",
            "async-backtrace",
            "tracing",
            "await-tree",
        ],
    ),
    ("cpu", &["spawn", "frame"]),
    ("wait", &["spawn", "frame"]),
];

/// `bin/polls`.
pub struct App(Running);

impl App {
    pub fn start(runtime: &str) -> Self {
        Self::of(Command::new(program("polls")).arg(runtime))
    }

    fn of(command: &mut Command) -> Self {
        let mut app = Self(Running::spawn(command));
        assert_eq!(app.0.read_line(), "ready");
        app.run(("spawns", WARM_UP), "spawn");
        app
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Nanoseconds of CPU time for one piece of the work.
    pub fn run(&mut self, (work, count): (&str, u32), variant: &str) -> f64 {
        self.0.write_line(&format!("{work} {variant} {count}"));
        self.0.read_line().parse().unwrap()
    }

    /// Returns once the agent has the ring.
    pub fn record(&self, mode: &str) -> Recorder {
        let before = leases(self.id());
        let record = Record::new().quiet().args(["-F", "99", "--mode", mode]);
        let recorder = record.pid(self.id()).start();
        assert!(leases(self.id()) > before);
        recorder
    }
}

pub fn measure() {
    println!(
        "CPU time over that of bare tokio; median and quartiles of {ROUNDS} runs, each between two bare ones\n"
    );
    let columns = [
        ("poll, one worker", times("worker", POLLS)),
        ("poll, smallest runtime", times("smallest", POLLS)),
        ("spawn and join, one worker", times("worker", SPAWNS)),
        ("spawn and join, all workers", times("default", SPAWNS)),
    ];
    print_table(&columns);
    println!("Instructions on one worker, by callgrind\n");
    print_table(&[
        ("poll", instructions(POLLS)),
        ("spawn and join", instructions(SPAWNS)),
    ]);
}

/// A cell for bare tokio, and then for each of [`ROWS`] that it has.
type Column = Vec<String>;

fn print_table(columns: &[(&str, Column)]) {
    let titles = Vec::from_iter(columns.iter().map(|column| column.0));
    println!("| task | agent | {} |", titles.join(" | "));
    println!("|---|---|{}", "---|".repeat(columns.len()));
    let rows = (ROWS.iter()).flat_map(|(mode, all)| all.iter().map(move |it| (*it, *mode)));
    let rows = [("bare", "none")].into_iter().chain(rows);
    for (row, (variant, mode)) in rows.enumerate().take(columns[0].1.len()) {
        let cells = Vec::from_iter(columns.iter().map(|column| column.1[row].as_str()));
        println!("| {variant} | {mode} | {} |", cells.join(" | "));
    }
    println!();
}

fn cells(
    app: &mut App,
    rows: &[(&str, &[&str])],
    mut cell: impl FnMut(&mut App, &str) -> String,
) -> Column {
    let mut column = Vec::new();
    for &(mode, variants) in rows {
        let recorder = (mode != "none").then(|| app.record(mode));
        column.extend(variants.iter().map(|variant| cell(app, variant)));
        if let Some(recording) = recorder.map(Recorder::interrupt) {
            assert!(recording.status.success());
        }
    }
    column
}

fn times(runtime: &str, work: (&str, u32)) -> Column {
    let mut bare = Runs::default();
    let mut column = cells(&mut App::start(runtime), &ROWS, |app, variant| {
        let (mut ratios, mut before) = (Runs::default(), app.run(work, "bare"));
        for _ in 0..ROUNDS {
            let (own, after) = (app.run(work, variant), app.run(work, "bare"));
            bare.add(after);
            ratios.add(2.0 * own / (before + after));
            before = after;
        }
        ratios.show_quartiles(2)
    });
    column.insert(0, format!("{} ns", bare.show_quartiles(0)));
    column
}

/// Not in wait mode, whose work depends on the time that passes.
fn instructions(work: (&str, u32)) -> Column {
    let folder = tempfile::tempdir().unwrap();
    let mut callgrind = Command::new("valgrind");
    callgrind
        .args(["--quiet", "--tool=callgrind"])
        .arg("--dump-before=*::cpu_nanoseconds")
        .arg(format!(
            "--callgrind-out-file={}/n",
            folder.path().display()
        ))
        .args([program("polls"), "worker".into()]);
    let count = |app: &mut App, variant: &str| {
        app.run(work, variant);
        last_total(folder.path()) / f64::from(work.1)
    };
    let mut app = App::of(&mut callgrind);
    let bare = count(&mut app, "bare");
    let mut column = cells(&mut app, &ROWS[..2], |app, variant| {
        format!("{:+.0}", count(app, variant) - bare)
    });
    column.insert(0, format!("{bare:.0}"));
    column
}

/// The instructions between callgrind's last two dumps.
fn last_total(folder: &Path) -> f64 {
    let dumps = (1..).map(|number| folder.join(format!("n.{number}")));
    let last = dumps.take_while(|dump| dump.exists()).last().unwrap();
    let dump = std::fs::read_to_string(last).unwrap();
    let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
    total.unwrap().trim().parse().unwrap()
}
