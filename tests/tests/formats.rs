//! speedscope, Firefox and OTLP files, each in a reader by the makers of its format.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use awaitscope_tests::{
    Record, Recording, Shop, Stack, eventually, output, program, report_in, tool, workspace,
};
use serde_json::Value;
use tempfile::TempDir;

/// It ends up in each format as the name of the process and of its main thread.
const NAME: &str = "<b>\"a\\\x1b;";
const LEAF: &str = "shop::hash_cart";

/// A capture with CPU and waiting time.
static CAPTURE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let (binary, capture) = (folder.path().join(NAME), folder.path().join("a.awaitscope"));
    std::os::unix::fs::symlink(program("shop"), &binary).unwrap();
    let shop = Shop::start(&binary);
    let record = Record::new()
        .args(["--mode", "wall", "-F", "1000", "-o"])
        .args([&capture]);
    record.for_cpu_time(shop.service.id(), 1.0);
    std::fs::read(capture).unwrap()
});

/// The file, and the same profile as folded stacks.
fn write(name: &str, mode: &str) -> (TempDir, PathBuf, Recording) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.awaitscope"), &*CAPTURE).unwrap();
    let folded = report_in(
        folder.path(),
        &format!("a.awaitscope --mode {mode} -o {name}"),
    );
    let path = folder.path().join(name);
    (folder, path, folded)
}

#[test]
fn speedscope_shows_the_time_of_a_function() {
    let (_folder, file, folded) = write("a.speedscope.json", "cpu");
    let script = workspace().join("tests/web/speedscope.js");
    let shown = output(Command::new("node").arg(script).arg(file).arg(LEAF));
    let share = 100.0 * folded.count(|it| it.has(LEAF)) as f64 / folded.stat("samples") as f64;
    let (title, rows) = shown.split_once('\n').unwrap();
    let row = rows.lines().find(|it| it.ends_with(LEAF)).expect(&shown);
    let (time, percent) = row.split('\t').next().unwrap().split_once(" (").unwrap();
    assert_eq!(time, format!("{}.00ms", folded.count(|it| it.has(LEAF))));
    assert!(
        (percent.trim_end_matches("%)").parse::<f64>().unwrap() - share).abs() < 1.0,
        "{shown}"
    );
    assert!(title.contains("<b>\"a\\\u{fffd};"), "{title}");
}

/// The Firefox Profiler's own command, which keeps the profile in a daemon.
struct Profiler<'a>(&'a Path);

impl Profiler<'_> {
    fn command(&self, words: &str) -> Command {
        let mut command =
            Command::new(workspace().join("tests/web/node_modules/.bin/profiler-cli"));
        command
            .env("PROFILER_CLI_SESSION_DIR", self.0)
            .env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command.args(words.split(' ')).current_dir(self.0);
        command
    }

    /// `load` waits only half a second for the daemon, so this waits too.
    fn ask(&self, words: &str) -> Value {
        eventually("an answer", || {
            let run = self
                .command(words)
                .args(["--json", "--session=a"])
                .output()
                .unwrap();
            print!("{}", String::from_utf8_lossy(&run.stderr));
            run.status
                .success()
                .then(|| serde_json::from_slice(&run.stdout).unwrap())
        })
    }
}

impl Drop for Profiler<'_> {
    fn drop(&mut self) {
        let _ = self.command("stop --all").output();
    }
}

#[test]
fn the_firefox_profiler_has_a_track_for_each_thread_and_one_for_suspended_tasks() {
    let (folder, _, folded) = write("a.firefox.json", "wall");
    let profiler = Profiler(folder.path());
    profiler
        .command("load a.firefox.json --session=a")
        .output()
        .unwrap();
    let list = profiler.ask("thread list");
    let threads = list["threads"].as_array().unwrap();
    let named = |start| {
        threads
            .iter()
            .filter(move |it| it["name"].as_str().unwrap().starts_with(start))
    };
    assert!(
        named("tokio-").count() >= 1 && named("suspended tasks").count() == 1,
        "{list}"
    );
    assert_eq!(threads[0]["processName"], "<b>\"a\\\u{fffd};");

    let milliseconds = threads.iter().map(|thread| {
        let handle = thread["threadHandle"].as_str().unwrap();
        let found = profiler.ask(&format!(
            "thread functions --thread {handle} --search shop::checkout"
        ));
        let functions = found["functions"].as_array().unwrap().iter();
        let functions = functions.filter(|it| it["name"] == "shop::checkout");
        functions
            .map(|it| it["totalSamples"].as_f64().unwrap())
            .sum::<f64>()
    });
    let (read, written) = (
        milliseconds.sum::<f64>(),
        folded.count(|it| it.has("shop::checkout")) as f64 / 1e3,
    );
    assert!(
        written > 100.0 && (read / written - 1.0).abs() < 0.05,
        "{read} of {written}"
    );
}

/// Checks the rules of the format, and prints the unit, the process's name and folded stacks.
const OTLP_READER: &str = r#"
import sys
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceRequest
data = open(sys.argv[1], "rb").read()
request = ExportProfilesServiceRequest.FromString(data)
request.DiscardUnknownFields()
known = request.ByteSize()
assert known == ExportProfilesServiceRequest.FromString(data).ByteSize(), "unknown fields"
tables = request.dictionary
for field in tables.DESCRIPTOR.fields:
    first = getattr(tables, field.name)[0]
    assert first == type(first)(), field.name
text = tables.string_table
[resource] = request.resource_profiles
[profile] = resource.scope_profiles[0].profiles
print(text[profile.sample_type.type_strindex], text[profile.sample_type.unit_strindex], profile.period)
print({it.key: it.value.string_value for it in resource.resource.attributes}["process.executable.name"])
for sample in profile.samples:
    assert len(sample.values) == len(sample.timestamps_unix_nano) > 0
    assert all(0 <= it - profile.time_unix_nano < profile.duration_nano for it in sample.timestamps_unix_nano)
    keys = [text[tables.attribute_table[it].key_strindex] for it in sample.attribute_indices]
    assert keys in ([], ["thread.id", "thread.name"])
    lines = [tables.location_table[it].lines[0] for it in tables.stack_table[sample.stack_index].location_indices]
    names = [text[tables.function_table[it.function_index].name_strindex].replace(";", ",") for it in lines]
    print(";".join(reversed(names)), sum(sample.values))
"#;

#[test]
fn opentelemetry_reads_the_same_stacks_as_the_folded_file_has() {
    for (mode, units, factor) in [
        ("cpu", "samples count 1000000", 1),
        ("wait", "wait nanoseconds 1", 1000),
    ] {
        let (_folder, file, folded) = write("a.otlp.pb", mode);
        let read = output(
            Command::new(tool("otlp-reader/bin/python"))
                .args(["-c", OTLP_READER])
                .arg(file),
        );
        let stacks = read.strip_prefix(&format!("{units}\n{NAME}\n")).unwrap();
        let stacks = Stack::parse_all(stacks);
        assert!(!folded.stacks.is_empty());
        for wanted in &folded.stacks {
            let equal = stacks.iter().filter(|it| it.frames == wanted.frames);
            let weight = equal.map(|it| it.count).sum::<u64>();
            assert_eq!((weight + factor / 2) / factor, wanted.count, "{wanted:?}");
        }
    }
}
