//! Whole native stacks, without frame pointers.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, fixture, is_rare, on_host_or_guest};
use rustix::process::Signal;

fn life() -> [std::path::PathBuf; 2] {
    ["life", "plugin"].map(fixture)
}

fn assert_life(recording: &Recording) {
    for functions in [
        &["start_thread", "late_thread"][..],
        &["_start", "main", "use_plugin", "plugin_work"],
        &["_start", "main", "interrupted", "handler"],
        &["_start", "main", "after_exec"],
    ] {
        let leaf = functions.last().unwrap();
        // Without debug files, the C library's own functions have no names.
        let in_libc = |stack: &Stack| {
            functions[0] == "start_thread" && stack.frames[0].starts_with("libc.so")
        };
        recording
            .score(leaf, |stack| {
                stack.has_in_order(functions) || in_libc(stack)
            })
            .assert_good(leaf, 100);
    }
    let depth = |stack: &Stack| {
        stack
            .frames
            .iter()
            .filter(|frame| *frame == "recurse")
            .count()
    };
    recording
        .score("deep", |stack| stack.has("_start") && depth(stack) == 900)
        .assert_good("deep", on_host_or_guest(100, 30));
    let too_deep = recording.score("too_deep", |_| false);
    assert!(too_deep.unknown >= 15 && too_deep.wrong.is_empty());
    assert!(
        recording.stats["truncated_by"]["too_deep"]
            .as_u64()
            .unwrap()
            >= too_deep.unknown
    );
    assert!(
        recording.count(|stack| stack.has_in_order(&["_start", "read_zeros", "vfs_read"])) >= 50
    );
}

#[test]
fn an_attached_process_is_followed_to_its_end_but_not_into_its_children() {
    let [program, plugin] = life();
    let mut target = Target::start(Command::new(program).arg(plugin));
    target.read_line();
    let recorder = Record::new().pid(target.id()).start();
    target.nudge();
    let recording = recorder.finish();
    assert_life(&recording);
    assert_eq!(recording.count(|stack| stack.has("in_child")), 0);
    assert_eq!(recording.status.code(), Some(0));
}

#[test]
fn a_command_is_followed_into_its_children_and_gives_its_status() {
    let recording = Record::new().command(life());
    assert_life(&recording);
    recording
        .score("in_child", |stack| stack.has_in_order(&["_start", "main"]))
        .assert_good("child", 100);
    assert_eq!(recording.status.code(), Some(7));
    assert_eq!(
        recording.count(|stack| !stack.within("awaitscope::").is_empty()),
        0
    );
}

#[test]
fn samples_that_do_not_fit_in_the_buffer_are_counted() {
    let [program, plugin] = life();
    // The buffer grows with the CPUs, up to 64 MiB; the deep stacks fill 14 MB a second.
    let cpus = std::fs::read_to_string("/proc/cpuinfo")
        .unwrap()
        .matches("processor\t")
        .count();
    let deep = on_host_or_guest((200 * cpus).clamp(400, 6000), 3000).to_string();
    let mut target = Target::start(Command::new(program).arg(plugin).arg(deep));
    target.read_line();
    let recorder = Record::new().pid(target.id()).args(["-F", "1999"]).start();
    recorder.signal(Signal::STOP);
    target.nudge();
    while target.is_running() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    recorder.signal(Signal::CONT);
    let recording = recorder.finish();
    assert!(recording.stat("lost") > 0 && recording.stderr.contains("lower -F"));
}

#[test]
fn an_agent_in_a_pid_namespace_records_its_command() {
    let folder = tempfile::tempdir().unwrap();
    let (folded, stats) = (folder.path().join("a.folded"), folder.path().join("a.json"));
    let mut unshare = Command::new("unshare");
    unshare
        .env_remove("DEBUGINFOD_URLS")
        .args(["--pid", "--fork", "--mount-proc"])
        .arg(awaitscope_tests::agent());
    unshare
        .args(["record", "-F", "997", "-o"])
        .arg(&folded)
        .arg("--stats")
        .arg(&stats);
    let run = unshare.arg("--").args(life()).output().unwrap();
    assert_life(&Recording::read(
        &folded,
        &stats,
        run.status,
        String::from_utf8(run.stderr).unwrap(),
    ));
}

#[track_caller]
fn assert_whole(what: &str, script: &str) {
    let recording = Record::new()
        .args(["-F", "1999"])
        .command(["sh", "-ec", script]);
    assert!(recording.status.success(), "{}", recording.stderr);
    let (samples, truncated) = (recording.stat("samples"), recording.stat("truncated"));
    println!("{what}: {truncated} of {samples} truncated");
    assert!(samples >= 300 && is_rare(truncated, samples) && recording.stat("lost") == 0);
    // That the walk says it is at the root is not enough.
    let kernel_alone = |stack: &Stack| ["[exit]", "[exec]"].contains(&&*stack.frames[0]);
    let at_entry = |stack: &Stack| {
        let called = stack.frames.get(1).map_or("", String::as_str);
        let root = &stack.frames[0];
        called.starts_with("__libc_start_main")
            || root.starts_with("ld-linux")
            || root.starts_with("_dl_start")
            || root == "_start"
    };
    let astray = recording.count(|stack| !kernel_alone(stack) && !at_entry(stack));
    assert!(is_rare(astray, samples));
}

#[test]
fn stripped_distribution_programs_reach_their_root() {
    assert_whole(
        "gzip",
        &format!(
            "head -c {} /dev/urandom | /usr/bin/gzip",
            on_host_or_guest(12_000_000, 400_000)
        ),
    );
    let python = format!(
        "import json, re, decimal\nfor i in range({}): json.loads(json.dumps([re.sub('1', '2', str(decimal.Decimal(i) / 7))]))",
        on_host_or_guest(40_000, 100)
    );
    assert_whole("python3", &format!("/usr/bin/python3 -c \"{python}\""));
    let query = format!(
        "with recursive n(i) as (select 1 union all select i + 1 from n limit {}) select count(distinct hex(i * i)) from n",
        on_host_or_guest(600_000, 10_000)
    );
    assert_whole("sqlite3", &format!("/usr/bin/sqlite3 :memory: '{query}'"));
}

#[test]
fn so_do_their_first_milliseconds() {
    for (times, command) in [
        (on_host_or_guest(500, 50), "/usr/bin/gzip --version"),
        (on_host_or_guest(40, 2), "/usr/bin/python3 -c pass"),
        (
            on_host_or_guest(300, 20),
            "/usr/bin/sqlite3 :memory: 'select 1'",
        ),
    ] {
        assert_whole(
            command,
            &format!("for i in $(seq {times}); do {command}; done"),
        );
    }
}
