//! A target chooses the names of its functions, files and threads. They stay text.

use std::fs;
use std::process::Command;

use awaitscope_tests::{Record, Target, agent, output};

use crate::workshop::{Workshop, record_all};

/// Sequences for a terminal, a change of direction, what XML forbids, markup, and a weight.
const STEERING: [char; 6] = ['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}', '\u{ffff}'];
const MARKUP: &str = "<script>\"'&;\n 12";

#[test]
fn no_name_steers_a_terminal_or_a_reader() {
    let name = String::from_iter(STEERING) + MARKUP;
    let workshop = Workshop::new("build app -g0; build bare; strip bare");
    let rename = format!("burn={name}");
    output(
        Command::new("objcopy")
            .args(["--redefine-sym", &rename])
            .arg(workshop.path("app")),
    );
    fs::rename(workshop.path("bare"), workshop.path(&name)).unwrap();
    let targets = ["app", &name].map(|program| {
        let mut target = Target::start(Command::new(workshop.path(program)).arg("wait"));
        target.read_line();
        target
    });
    let pid = targets[1].id().to_string();
    let doctor = |more: &[&str]| {
        output(
            Command::new(agent())
                .args(["doctor", "-p", &pid])
                .args(more),
        )
    };
    let mut texts = vec![doctor(&[]), doctor(&["--json"])];

    let files = ["a.folded", "a.svg", "a.html", "a.speedscope.json"].map(|it| workshop.path(it));
    let record = (files.iter()).fold(Record::new(), |record, it| record.args(["-o"]).args([it]));
    let recording = record_all(record, targets);
    assert!(recording.stderr.contains("frames without names"));
    texts.push(recording.stderr);
    texts.extend(files.map(|path| fs::read_to_string(path).unwrap()));
    for text in &texts {
        assert!(
            !text.contains(STEERING) && !text.contains("\n 12"),
            "{text:?}"
        );
    }
    // A second weight would put a change of share into each title.
    let titles = workshop.run(
        r#"PYTHONUTF8=1 /usr/bin/python3 -c '
import xml.etree.ElementTree as xml
graph = xml.parse("a.svg")
assert len(graph.findall(".//{*}script")) == 1
for title in graph.findall(".//{*}title"): print(title.text)'"#,
    );
    assert!(
        titles.contains("<script>\"'&,\u{fffd}\u{a0}12 ("),
        "{titles}"
    );
    assert!(!titles.contains("%;"), "{titles}");
}
