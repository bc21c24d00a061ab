//! tokio's constructs and random graphs of them, against the stacks and waits that they state.
//!
//! `AWAITSCOPE_SEEDS` asks for more random graphs than one set for each runtime and mode.

use std::collections::BTreeMap;

use awaitscope_tests::truth::{Tallies, Truth, sum, table};
use awaitscope_tests::{Record, Recording, Target};

const RUNTIMES: [&str; 2] = ["multi-thread", "current-thread"];
/// The SDK does not see this spawn, so the task's stack starts at its own future.
const UNTRACED: &str = "tokio::spawn";
/// The rows whose time is not divided as the rule says. docs/accuracy.md tells why.
const WAIT_HOLES: [&str; 4] = [
    UNTRACED,
    "join! of a handle and a call",
    "timeout of a join! of handles",
    "random graphs with the holes too",
];

/// What each scene has stated, and its recording.
fn play(runtime: &str, mode: &str) -> impl Iterator<Item = (String, Recording)> {
    let count = std::env::var("AWAITSCOPE_SEEDS").map_or(1, |it| it.parse().unwrap());
    let first = 1000 * u64::from(runtime == RUNTIMES[1]);
    let seeds = (first..first + count).map(|seed| Some(seed.to_string()));
    std::iter::once(None).chain(seeds).map(move |seed| {
        let mut arguments = vec!["truth", runtime, mode];
        arguments.extend(seed.as_deref());
        let mut target = Target::scene(&arguments);
        let record = Record::new().args(["--mode", mode, "-F", "2999"]).quiet();
        let recorder = record.pid(target.id()).start();
        target.nudge();
        let lines = std::iter::repeat_with(|| target.read_line()).take_while(|it| it != "end");
        let statements = Vec::from_iter(lines).join("\n");
        (statements, recorder.interrupt())
    })
}

fn add(sums: &mut Tallies, tallies: Tallies) {
    for (row, tally) in tallies {
        *sums.entry(row).or_default() += &tally;
    }
}

fn print_table(columns: [&Tallies; 2]) {
    println!(
        "{}",
        table(&Vec::from_iter(RUNTIMES.into_iter().zip(columns)))
    );
}

#[test]
fn samples_have_their_true_callers() {
    let mut columns = RUNTIMES.map(|runtime| {
        let mut sums = Tallies::new();
        for (statements, recording) in play(runtime, "cpu") {
            let verdict = Truth::parse(&statements).judge(&recording);
            verdict.assert_none_wrong();
            add(&mut sums, verdict.samples);
        }
        sums
    });
    print_table(columns.each_ref());
    for tallies in &mut columns {
        assert!(tallies.remove(UNTRACED).unwrap().short > 0);
        for (row, tally) in &*tallies {
            assert!(tally.right >= 5 && tally.short == 0, "{row}: {tally:?}");
        }
        assert!(sum(tallies).share_right() >= 0.99);
    }
}

/// For each row, the sum of its functions' errors in microseconds. They cannot cancel each other.
fn add_errors(errors: &mut BTreeMap<String, u64>, statements: &str, recording: &Recording) {
    let waits = statements.lines().filter(|line| line.starts_with("wait"));
    let by_function = waits.map(|line| {
        let fields = Vec::from_iter(line.split('\t'));
        format!("wait\t{0}@{1}\t{1}\t{2}\n", fields[1], fields[2], fields[3])
    });
    let verdict = Truth::parse(&String::from_iter(by_function)).judge(recording);
    let mut plans = Vec::from_iter(statements.lines().filter(|line| line.starts_with("plan")));
    for (function, tally) in verdict.waits {
        let (recorded, stated) = (tally.total(), tally.stated);
        let (row, path) = function.split_once('@').unwrap();
        *errors.entry(row.into()).or_default() += recorded.abs_diff(stated);
        if recorded.abs_diff(stated) > stated / 20 + 5000 {
            let plan = plans.extract_if(.., |plan| plan.split('\t').nth(1) == Some(row));
            plan.for_each(|plan| println!("{plan}"));
            let name = path.rsplit(':').next().unwrap();
            println!("  {name}: {recorded} µs of {stated}");
        }
    }
}

#[test]
fn waits_have_their_true_callers_and_lengths() {
    let columns = RUNTIMES.map(|runtime| {
        let (mut sums, mut errors) = (Tallies::new(), BTreeMap::new());
        for (statements, recording) in play(runtime, "wait") {
            let verdict = Truth::parse(&statements).judge(&recording);
            verdict.assert_none_wrong();
            assert_eq!(recording.stats["waits_lost_by"], serde_json::json!({}));
            add(&mut sums, verdict.waits);
            add_errors(&mut errors, &statements, &recording);
        }
        (sums, errors)
    });
    print_table(columns.each_ref().map(|it| &it.0));

    println!("| errors of all functions | {} |", RUNTIMES.join(" | "));
    let mut missed = Vec::new();
    for row in columns[0].0.keys() {
        let errors = (columns.each_ref())
            .map(|(sums, errors)| 100.0 * errors[row] as f64 / sums[row].stated as f64);
        println!("| {row} | {:.1}% | {:.1}% |", errors[0], errors[1]);
        let is_right = (columns.iter()).all(|(sums, _)| sums[row].share_right() >= 0.99);
        let is_near = errors.iter().all(|&error| error <= 5.0);
        missed.extend((!(is_right && is_near || WAIT_HOLES.contains(&&**row))).then_some(row));
    }
    assert!(missed.is_empty(), "{missed:?}");
}
