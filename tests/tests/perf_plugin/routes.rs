//! The example service's two routes, in each way that there is to record them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use awaitscope_tests::{
    Record, Recording, Stack, Target, agent, child_of, eventually, program, wait_for_cpu_time,
    workspace,
};

use crate::harness::{EVENTS, FRAME_POINTERS, Files, PERIOD, Saver, assert_refused, plugin, turn};

const ROUTES: [(&str, &str); 2] = [("checkout", "hash_cart"), ("search", "hash_query")];

pub fn shop_with_frame_pointers() -> PathBuf {
    program("examples/shop")
}

/// The service, and its load.
pub fn serve(command: &mut Command) -> (Target, Target) {
    let mut shop = Target::start(command);
    let load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
    (shop, load)
}

/// The service's own functions, down to the leaf that tells the route.
fn path(stack: &Stack) -> Vec<&str> {
    let mut functions = stack.within("shop::");
    functions.pop_if(|leaf| *leaf == "mix");
    functions
}

/// Returns the share of the two routes' samples that checkout has.
#[track_caller]
fn assert_routes(recording: &Recording, least: u64) -> f64 {
    let [checkout, search] = ROUTES.map(|(route, leaf)| {
        let mut score = recording.score(&format!("shop::{leaf}"), |stack| {
            path(stack) == [route, "quote", "price", leaf]
        });
        // A task from just before the attach knows only where it was spawned.
        let early = (score.wrong).extract_if(.., |stack| path(stack) == ["quote", "price", leaf]);
        score.unknown += early.map(|stack| stack.count).sum::<u64>();
        // perf's frame pointers skip the caller of a leaf that has not made its frame yet.
        let is_in_prologue = |stack: &mut Stack| stack.within("shop::") == [route, "quote", leaf];
        let skipped = score.wrong.extract_if(.., is_in_prologue);
        score.unknown += skipped.map(|stack| stack.count).sum::<u64>();
        score.assert_good(route, least);
        score.right as f64
    });
    let is_executors = |frame: &String| frame.starts_with("tokio::runtime::scheduler");
    let shows_executor = |stack: &Stack| stack.frames.iter().any(is_executors);
    let is_joined = |stack: &Stack| stack.has("shop::hash_cart") && !stack.admits_loss();
    assert_eq!(recording.count(|it| is_joined(it) && shows_executor(it)), 0);
    checkout / (checkout + search)
}

fn samples_by_path(recording: &Recording) -> BTreeMap<Vec<&str>, u64> {
    let mut samples = BTreeMap::new();
    for stack in &recording.stacks {
        *samples.entry(path(stack)).or_default() += stack.count;
    }
    samples
}

/// The words of each sample's first line.
fn headings(output: &Output) -> Vec<Vec<&str>> {
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let headings = lines.filter(|line| !line.is_empty() && !line.starts_with('\t'));
    headings.map(|it| it.split_whitespace().collect()).collect()
}

#[test]
fn bpf_the_plugin_and_report_give_the_same_answer() {
    let _turn = turn();
    let (shop, _load) = serve(&mut Command::new(shop_with_frame_pointers()));
    wait_for_cpu_time(shop.id(), 0.1);
    let bpf = Record::new().for_cpu_time(shop.id(), 2.0);
    let files = Files::record(shop.id(), &format!("{FRAME_POINTERS} --sample-cpu"), 2.0);
    drop(shop);

    let (plugin, report) = (files.through_plugin(), files.through_report());
    let text = files.collapsed(files.report(&format!("perf.data {EVENTS} -o -")));
    for recording in [&bpf, &plugin, &report, &text] {
        let share = assert_routes(recording, 200);
        assert!((share - 0.75).abs() < 0.05, "{share}");
    }
    // These have the same samples.
    assert_eq!(samples_by_path(&plugin), samples_by_path(&report));
    assert_eq!(samples_by_path(&text), samples_by_path(&report));
    for count in ["samples", "joined", "context_lost", "truncated"] {
        assert_eq!(plugin.stat(count), report.stat(count), "{count}");
    }
    assert_eq!(files.json("saved.json")["records_dropped"], 0);

    // perf's own filters apply, and all but the stacks is as perf prints it.
    for filter in ["", "--time 50%/2"] {
        let mut perf = files.command("perf");
        let own = perf.arg("script").args(filter.split_whitespace());
        let (own, ours) = (
            own.output().unwrap(),
            files.script(&format!("--dlarg {EVENTS} {filter}")),
        );
        assert!(headings(&own).len() > 500);
        assert_eq!(headings(&ours), headings(&own));
    }
    let with_lines = files.script(&format!("--dlarg {EVENTS} --dlarg --lines"));
    let text = String::from_utf8(with_lines.stdout).unwrap();
    let mut callers = text.lines().filter(|line| line.contains(" shop::quote ("));
    assert!(callers.any(|line| line.contains("example/src/bin/shop.rs:")));
}

/// perf, with the filter and the scripts installed as `docs/perf.md` says.
fn installed_perf(files: &Files, words: &str) -> Command {
    let prefix = files.path("perf-core");
    let mut make = Command::new("make");
    make.args(["-s", "install", "-C"])
        .arg(workspace().join("perf-plugin"));
    make.env("MAKEFLAGS", "")
        .arg(format!("PREFIX={}", prefix.display()));
    make.arg(format!("BUILT={}", plugin().parent().unwrap().display()));
    assert!(make.status().unwrap().success());
    let mut perf = files.command("perf");
    perf.env("PERF_EXEC_PATH", prefix)
        .env("AWAITSCOPE", agent());
    perf.args(words.split_whitespace());
    perf
}

#[test]
fn the_scripts_need_no_frame_pointers() {
    let _turn = turn();
    let files = Files::new();
    let run = |words: &str| installed_perf(&files, words).output().unwrap();
    let listed = String::from_utf8(run("script --list-dlfilters").stdout).unwrap();
    assert!(listed.contains("libawaitscope_perf.so"), "{listed}");
    assert_refused(
        &run("script report awaitscope"),
        "run perf script record awaitscope first",
    );
    assert_refused(&run("script record awaitscope"), "-p PID");

    let (mut shop, load) = serve(&mut Command::new(program("shop")));
    let options = format!("-N --no-bpf-event -m 16M -F {}", 1_000_000_000 / PERIOD);
    let words = format!(
        "script record awaitscope {options} -p {} -o shop.data",
        shop.id()
    );
    let saver = Saver::start(&mut installed_perf(&files, &words));
    let size = || fs::metadata(files.path("shop.data")).map_or(0, |file| file.len());
    eventually("samples", || (size() > 1 << 20).then_some(()));
    wait_for_cpu_time(shop.id(), 1.0);
    assert!(shop.is_running());
    // perf ends with its target, and the events with perf.
    drop((load, shop));
    saver.finish();

    let recording = files.collapsed(run(
        "script report awaitscope -i shop.data --stats stats.json",
    ));
    assert_routes(&recording, 100);
    // perf adds `-a` for the script, and that must not reach the recording.
    let header = String::from_utf8(run("report -i shop.data --header-only").stdout).unwrap();
    let command = header
        .lines()
        .find(|line| line.starts_with("# cmdline"))
        .unwrap();
    assert!(!command.contains(" -a "), "{command}");
}

#[test]
fn a_commands_descendants_are_found() {
    let _turn = turn();
    let files = Files::new();
    let words = format!(
        "script record awaitscope -N --no-bpf-event -m 16M -F {} --",
        1_000_000_000 / PERIOD
    );
    let mut perf = installed_perf(&files, &words);
    let (mut recorder, load) = serve(perf.arg(program("shop")));
    let shop = child_of(child_of(recorder.id()));
    wait_for_cpu_time(shop, 1.5);
    drop(load);
    let shop = rustix::process::Pid::from_raw(shop as i32).unwrap();
    rustix::process::kill_process(shop, rustix::process::Signal::KILL).unwrap();
    eventually("the end", || (!recorder.is_running()).then_some(()));

    let words = "script report awaitscope --stats stats.json";
    let recording = files.collapsed(installed_perf(&files, words).output().unwrap());
    // The load starts with the service, which is found only by the next look at `/proc`.
    let mut found = recording;
    let before = found.count(Stack::admits_loss);
    assert!(before * 4 < found.stat("samples"));
    found.stacks.retain(|stack| !stack.admits_loss());
    assert_routes(&found, 100);
}

#[test]
fn events_need_no_privileges() {
    let _turn = turn();
    let files = Files::new();
    fs::set_permissions(files.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let as_nobody = |program: &Path| {
        // The build folder may be private.
        let copy = files.path(program.file_name().unwrap().to_str().unwrap());
        if !copy.exists() {
            let mut cp = Command::new("cp");
            assert!(cp.arg(program).arg(&copy).status().unwrap().success());
        }
        let mut command = files.command("setpriv");
        command.args([
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--inh-caps=-all",
        ]);
        command.arg(copy);
        command
    };
    let save = |pid: u32| {
        let mut command = as_nobody(agent());
        command.args([
            "record",
            "--events-only",
            "-o",
            EVENTS,
            "-p",
            &pid.to_string(),
        ]);
        command
    };
    let (shop, load) = serve(&mut as_nobody(&shop_with_frame_pointers()));
    assert_refused(&save(load.id()).output().unwrap(), "not permitted");

    let saver = Saver::start(&mut save(shop.id()));
    files.sample(shop.id(), FRAME_POINTERS, || {
        wait_for_cpu_time(shop.id(), 1.0)
    });
    assert!(!saver.interrupt().contains("warning"));
    drop(shop);
    assert_routes(&files.through_plugin(), 100);
}

#[test]
fn a_container_with_ids_and_a_clock_of_its_own_is_joined() {
    let _turn = turn();
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--pid",
        "--time",
        "--monotonic=5000",
        "--fork",
        "--kill-child",
    ]);
    let (outer, _load) = serve(unshare.arg(shop_with_frame_pointers()));
    let files = Files::record(child_of(outer.id()), FRAME_POINTERS, 1.0);
    drop(outer);
    assert_routes(&files.through_plugin(), 100);
}

#[test]
fn the_events_of_a_killed_recorder_serve_up_to_its_end() {
    let _turn = turn();
    let (shop, _load) = serve(&mut Command::new(shop_with_frame_pointers()));
    let (files, pid) = (Files::new(), shop.id());
    let saver = files.save_events(pid);
    let size = || fs::metadata(files.path(EVENTS)).map_or(0, |file| file.len());
    files.sample(pid, FRAME_POINTERS, || {
        wait_for_cpu_time(pid, 0.2);
        let before = size();
        eventually("a block", || (size() > before).then_some(()));
        drop(saver);
        wait_for_cpu_time(pid, 0.2);
    });
    drop(shop);
    let recording = files.through_plugin();
    assert!(recording.stderr.contains("has no end"));
    let score = recording.score("shop::hash_cart", |stack| !stack.has("shop::search"));
    assert!(
        score.right > 30 && score.unknown > 30 && score.wrong.is_empty(),
        "{score:?}"
    );
}
