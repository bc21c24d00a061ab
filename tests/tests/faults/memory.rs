//! A limit of 128 MB, and a target that would fill any.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Output;

use awaitscope_tests::{MemoryCap, output};

use super::*;

const CUT: &str = "[too many stacks]";

/// To `a.folded` and `a.json` in `folder`.
fn report(folder: &Path, cap: &MemoryCap, arguments: &[&str]) -> Output {
    let mut command = Command::new("env");
    command
        .args(cap.words())
        .arg(agent())
        .arg("report")
        .args(arguments);
    command.args(["-o", "a.folded", "--stats", "a.json"]);
    command.current_dir(folder).output().unwrap()
}

#[track_caller]
fn reported(folder: &Path, cap: &MemoryCap, arguments: &[&str]) -> Recording {
    let Output { status, stderr, .. } = report(folder, cap, arguments);
    let said = String::from_utf8(stderr).unwrap();
    assert!(status.success(), "{said}");
    Recording::read(
        &folder.join("a.folded"),
        &folder.join("a.json"),
        status,
        said,
    )
}

#[test]
fn a_recording_cuts_the_stacks_that_do_not_fit_and_writes_every_format() {
    let _turn = turn();
    let (cap, folder) = (MemoryCap::of(128), tempfile::tempdir().unwrap());
    let (greedy, modest) = (greedy("maze"), Target::scene(&["generations"]));
    let mut record = Record::new()
        .under(cap.words())
        .pid(greedy.id())
        .pid(modest.id());
    for format in "html svg pb.gz speedscope.json firefox.json otlp.pb perf awaitscope".split(' ') {
        record = record
            .args(["-o"])
            .args([folder.path().join(format!("a.{format}"))]);
    }
    let recorder = record.start();
    wait_for_cpu_time(greedy.id(), 3.0);
    let recording = recorder.interrupt();
    assert!(recording.status.success() && cap.kills() == 0);
    let cut = recording.count(|it| it.frames[0] == CUT);
    assert!(cut > 500 && cut == recording.stat("too_many_stacks"));
    assert!(
        recording
            .stderr
            .contains("of the profile is under [too many stacks]")
    );
    assert_eq!(
        cut,
        recording.count(|it| it.has(CUT) && it.frames.len() <= 2)
    );
    assert!(recording.count(|it| it.frames.len() > 500) > 50);
    assert_has_callers(&recording, &FAMILY);

    let again = reported(folder.path(), &cap, &["a.awaitscope"]);
    assert_eq!(again.stat("samples"), recording.stat("samples"));
    assert_eq!(again.stat("too_many_stacks"), cut);
}

#[test]
fn so_it_does_with_frames_that_are_all_new() {
    let _turn = turn();
    let (cap, folder) = (MemoryCap::of(128), tempfile::tempdir().unwrap());
    let (app, page) = (greedy("scatter"), folder.path().join("a.html"));
    let record = Record::new().under(cap.words()).args(["-F", "499", "-o"]);
    let recording = record.args([page]).for_cpu_time(app.id(), 1.5);
    assert!(recording.status.success() && cap.kills() == 0);
    assert!(recording.count(|it| it.frames.len() > 1000) > 10);
    assert!(recording.stat("too_many_stacks") > 10);
}

#[test]
fn names_that_would_fill_the_memory_are_refused_with_a_warning() {
    let _turn = turn();
    let (cap, folder) = (MemoryCap::of(128), tempfile::tempdir().unwrap());
    // A hole makes the file large enough for its section to pass as plausible.
    let script = "truncate -s 200M zeros && objcopy --update-section .debug_info=zeros \"$0\" large \
                  && objcopy --compress-debug-sections=zstd large app && truncate -s 1G app";
    output(
        Command::new("sh")
            .args(["-c", script])
            .arg(fixture("scatter"))
            .current_dir(&folder),
    );
    let mut app = Target::start(&mut Command::new(folder.path().join("app")));
    assert_eq!(app.read_line(), "ready");
    let map = tempfile::TempPath::try_from_path(format!("/tmp/perf-{}.map", app.id())).unwrap();
    let lines = (1..1_000_000).map(|at| format!("{:x} 8 f{at}\n", at * 8));
    fs::write(&map, String::from_iter(lines)).unwrap();

    let record = Record::new()
        .under(cap.words())
        .under(["env", "AWAITSCOPE_CACHE_DIR="]);
    let recording = record.args(["-F", "49"]).for_cpu_time(app.id(), 0.5);
    assert!(recording.status.success() && cap.kills() == 0);
    assert!(recording.count(|it| it.has("forge")) > 10);
    for what in ["app unpacks to more", ".map: it describes more code"] {
        assert!(
            recording
                .stderr
                .contains(&format!("{what} than there is memory for"))
        );
    }
}

#[test]
fn samples_that_wait_for_a_stalled_writer_are_bounded_and_counted() {
    let _turn = turn();
    let (cap, folder) = (MemoryCap::of(128), tempfile::tempdir().unwrap());
    let [pipe, copy] = ["pipe.awaitscope", "a.awaitscope"].map(|it| folder.path().join(it));
    output(Command::new("mkfifo").arg(&pipe));
    let mut options = File::options();
    let _unread = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&pipe)
        .unwrap();
    let greedy = greedy("maze");
    let record = Record::new().under(cap.words()).args(["-o"]).args([&pipe]);
    let recorder = record.pid(greedy.id()).start();
    wait_for_cpu_time(greedy.id(), 3.0);
    let mut reader = File::open(pipe).unwrap();
    let copier = std::thread::spawn(move || std::io::copy(&mut reader, &mut File::create(copy)?));
    let recording = recorder.interrupt();
    copier.join().unwrap().unwrap();

    assert!(recording.status.success() && cap.kills() == 0);
    assert!((500..=recording.stat("lost")).contains(&recording.stat("naming_behind")));
    assert!(
        recording
            .stderr
            .contains("too many waited for their names; lower -F")
    );
    let written = reported(folder.path(), &cap, &["a.awaitscope"]);
    assert_eq!(
        written.stat("samples") + written.stat("lost"),
        recording.stat("taken")
    );
}

#[test]
fn tasks_that_do_not_fit_are_left_out_and_told_of() {
    let _turn = turn();
    let (cap, app) = (MemoryCap::of(128), Target::scene(&["waits-crowded"]));
    let settings = format!("[targets]\npids = [{}]", app.id());
    let setup = DaemonSetup::new(&settings).under(cap.words());
    let mut daemon = setup.start();
    let reply = eventually("a list", || {
        Some(daemon.get(&format!("/api/v1/tasks?pid={}", app.id()))).filter(|it| it.status == 200)
    });
    let list: serde_json::Value = serde_json::from_str(&reply.text()).unwrap();
    // Each has a branch too.
    assert!((25_000..50_000).contains(&list["tasks"].as_u64().unwrap()));
    assert_eq!(list["lost"]["out_of_memory"], true);
    assert!(daemon.stop().success());

    let record = Record::new().under(cap.words()).args(["--mode", "wait"]);
    let recording = record.pid(app.id()).start().interrupt();
    assert!(recording.status.success() && cap.kills() == 0);
    let unread = recording.stats["waits_lost_by"]["too_many_tasks"].as_u64();
    assert!((300_000..350_000).contains(&unread.unwrap()));
    assert!(recording.count(|it| it.has("scenes::waits::wants_permit")) > 0);
}

#[test]
fn a_daemon_serves_its_other_targets_and_refuses_what_is_too_large() {
    let _turn = turn();
    let cap = MemoryCap::of(128);
    let (greedy, tokio, dotnet) = (
        greedy("maze"),
        Target::scene(&["generations"]),
        dotnet_app(),
    );
    let settings = format!(
        "frequency = 199\n[targets]\npids = {:?}",
        [greedy.id(), tokio.id(), dotnet.id()]
    );
    let setup = DaemonSetup::new(&settings).under(cap.words());
    let mut daemon = setup.start();
    let ask = |format| daemon.get(&format!("/api/v1/profile?from=-1h&format={format}"));
    for format in "folded svg json pprof speedscope firefox otlp html awaitscope".split(' ') {
        // So each format is made at nearly the largest size that it may have.
        let refusal = eventually("a refusal", || {
            wait_for_cpu_time(greedy.id(), 0.1);
            Some(ask(format)).filter(|it| it.status != 200)
        });
        assert!(refusal.status == 422 && refusal.text().contains("ask for a shorter time"));
    }
    let modest = format!("from=-1h&pid={}&pid={}", tokio.id(), dotnet.id());
    daemon.wait_for_samples(&modest, &FAMILY, 20);
    daemon.wait_for_samples(&modest, &CHAIN, 20);
    assert_eq!(daemon.count(&modest, &[CUT]), 0);
    let of_tokio = tokio.id().to_string();
    let kept = stop_and_count(&mut daemon, (greedy, tokio, dotnet));
    assert_eq!(cap.kills(), 0);

    let (history, small) = (setup.path("history"), MemoryCap::of(64));
    let names = fs::read_dir(&history)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    let names = Vec::from_iter(names.map(|it| it.into_string().unwrap()));
    let mut captures = Vec::from_iter(
        names
            .iter()
            .map(String::as_str)
            .filter(|it| it.ends_with(".awaitscope")),
    );
    assert!(
        captures.len() > 2,
        "captures end early while their stacks are many"
    );
    let refused = report(&history, &small, &captures);
    let said = String::from_utf8(refused.stderr).unwrap();
    assert_eq!(refused.status.code(), Some(1), "{said}");
    assert!(
        said.contains("too much for the memory limit of 61 MiB; raise that"),
        "{said}"
    );
    captures.extend(["--process", &of_tokio]);
    let part = reported(&history, &small, &captures);
    assert_eq!(part.stat("samples"), kept);
    assert_has_callers(&part, &FAMILY);
}
