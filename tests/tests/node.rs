//! The real V8, through its perf map and its jitdump.

use std::io::{Read, pipe};
use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, agent, child_of, report_in};
use tempfile::TempDir;

/// Without inlining, each function has a frame of its own in every tier.
const FLAGS: &str = "--no-turbo-inlining --interpreted-frames-native-stack";
const SCRIPT: &str = "\
function hot(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (sum * 31 + i) % 1000003;
  return sum;
}
function middle() { return hot(1000000) + 1; }
function outer() {
  const end = process.cpuUsage().user + 1000000;
  while (process.cpuUsage().user < end) middle();
}
console.log('ready');
process.stdin.once('data', () => process.stdin.destroy()).on('close', outer).on('end', () => process.stdin.destroy());
";

/// A folder with the script. It is node's `/tmp`, so that node leaves nothing behind.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("my app.js"), SCRIPT).unwrap();
    folder
}

fn node(folder: &Path, namespaces: &[&str], flag: &str) -> Vec<String> {
    let script =
        format!("mount --bind \"$0\" /tmp && cd /tmp && exec node {FLAGS} {flag} 'my app.js'");
    let unshare = ["unshare", "--mount"].iter().chain(namespaces);
    let shell = ["sh", "-c", &script, folder.to_str().unwrap()];
    unshare.chain(&shell).map(|&word| word.into()).collect()
}

fn start(command: &[String]) -> Target {
    let mut target = Target::start(Command::new(&command[0]).args(&command[1..]));
    assert_eq!(target.read_line(), "ready");
    target
}

#[track_caller]
fn assert_good(recording: &Recording) {
    let callers = ["_start", "node::Start", "outer", "middle", "hot"];
    let right = recording.count(|stack| stack.has_in_order(&callers));
    let named = recording.count(|stack| stack.has("hot"));
    let may_be_hot = |stack: &Stack| stack.has("outer") || stack.admits_loss();
    let unnamed = recording.count(|it| may_be_hot(it) && !it.within("anon+").is_empty());
    let (samples, truncated) = (recording.stat("samples"), recording.stat("truncated"));
    println!("{right} right, {named} in hot, {unnamed} unnamed, {truncated} of {samples} cut");
    let cut = recording.stacks.iter().filter(|it| it.admits_loss());
    cut.for_each(|it| println!("{} {}", it.frames.join(";"), it.count));
    assert!(right >= 500 && right * 100 >= (named + unnamed) * 99);
    assert!(!recording.stderr.contains("generated"));
}

#[test]
fn a_command() {
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let folder = folder();
        let ((input, go), (mut said, output)) = (pipe().unwrap(), pipe().unwrap());
        let record = Record::new()
            .args(["--"])
            .args(node(folder.path(), &[], flag));
        let recorder = record.start_with(|command| _ = command.stdin(input).stdout(output));
        said.read_exact(&mut [0; "ready\n".len()]).unwrap();
        // Until the agent has node's tables, stacks are copied, and only some 200 fit in the buffer.
        recorder.wait_until_idle();
        drop(go);
        assert_good(&recorder.finish());
    }
}

#[test]
fn a_process_in_a_container() {
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let folder = folder();
        let mut target = start(&node(folder.path(), &["--pid", "--kill-child"], flag));
        let recorder = Record::new().pid(child_of(target.id())).start();
        target.nudge();
        let recording = recorder.finish();
        assert_good(&recording);
        assert!(recording.stat("truncated") * 100 <= recording.stat("samples"));
    }
}

#[test]
fn a_process_that_outlives_the_recording_has_files_and_lines() {
    let folder = folder();
    let mut target = start(&node(folder.path(), &[], "--perf-basic-prof"));
    let recorder = Record::new().pid(target.id()).args(["--lines"]).start();
    target.nudge();
    awaitscope_tests::wait_for_cpu_time(target.id(), 0.5);
    let callers = ["middle (/tmp/my app.js:6)", "hot (/tmp/my app.js:1)"];
    assert!(recorder.interrupt().count(|it| it.has_in_order(&callers)) >= 200);
}

/// Its samples are held until the end, so the capture has drafts of them meanwhile.
#[test]
fn a_capture_has_each_sample_once_both_while_it_grows_and_at_its_end() {
    let folder = folder();
    let mut target = start(&node(folder.path(), &[], "--perf-basic-prof"));
    let capture = folder.path().join("a.awaitscope");
    let recorder = Record::new()
        .pid(target.id())
        .args([Path::new("-o"), &capture])
        .start();
    target.nudge();
    let live = recorder.finish();
    let whole = report_in(folder.path(), "a.awaitscope");
    assert_good(&whole);
    assert_eq!(whole.stat("samples"), live.stat("samples"));

    // Without the last samples, the summary and the end.
    let (bytes, mut ends) = (std::fs::read(&capture).unwrap(), vec![12]);
    while let Some(header) = bytes[ends[ends.len() - 1]..].get(8..12) {
        ends.push(
            ends[ends.len() - 1] + 16 + u32::from_le_bytes(header.try_into().unwrap()) as usize,
        );
    }
    std::fs::write(&capture, &bytes[..ends[ends.len() - 4]]).unwrap();
    assert!(
        report_in(folder.path(), "a.awaitscope").count(|it| it.has_in_order(&["middle", "hot"]))
            > 0
    );
}

#[test]
fn without_a_flag_the_remedy_is_said() {
    let folder = folder();
    let recording = Record::new().command(node(folder.path(), &[], ""));
    let mut lines = recording.stderr.lines();
    assert!(lines.any(|it| it.contains("generated; start node with --perf-basic-prof")));
}

#[test]
fn report_takes_a_perf_map_or_a_jitdump() {
    for (flag, name) in [
        ("--perf-basic-prof", "perf-{}.map"),
        ("--perf-prof", "jit-{}.dump"),
    ] {
        let folder = folder();
        let mut perf = Command::new("perf");
        perf.args("record -q -o perf.data -N -k mono -g -e cpu-clock -F 997 --".split(' '));
        perf.args(node(folder.path(), &[], flag));
        assert!(perf.current_dir(&folder).output().unwrap().status.success());
        let (start, end) = name.split_once("{}").unwrap();
        let files = folder.path().read_dir().unwrap();
        let mut names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
        let file = names.find(|it| it.starts_with(start) && it.ends_with(end));

        let report = |file: &str| {
            let mut report = Command::new(agent());
            report.args(["report", file, "perf.data", "-o", "a.folded"]);
            String::from_utf8(report.current_dir(&folder).output().unwrap().stderr).unwrap()
        };
        let file = file.unwrap();
        let said = report(&file);
        let folded = std::fs::read_to_string(folder.path().join("a.folded")).expect(&said);
        let stacks = Stack::parse_all(&folded).into_iter();
        let right = stacks.filter(|it| it.has_in_order(&["outer", "middle", "hot"]));
        assert!(right.map(|it| it.count).sum::<u64>() >= 500, "{said}");

        let of_another = name.replace("{}", "4194305");
        std::fs::rename(folder.path().join(file), folder.path().join(&of_another)).unwrap();
        assert!(report(&of_another).contains("process 4194305 has no samples"));
    }
}
