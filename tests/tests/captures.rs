//! `.awaitscope` files: what `report` makes of them, and what is left of them after an accident.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use awaitscope_tests::{
    Record, Recording, Shop, Target, agent, eventually, program, report_in, workspace,
};
use rustix::process::Signal;
use tempfile::TempDir;

/// The example service's capture, and what its recording wrote itself.
struct Saved {
    bytes: Vec<u8>,
    live: Recording,
    pid: u32,
}

static SAVED: LazyLock<Saved> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    // Gone before any report.
    let (binary, capture) = (
        folder.path().join("shop"),
        folder.path().join("a.awaitscope"),
    );
    let mut copy = Command::new("cp");
    assert!(
        copy.arg(program("shop"))
            .arg(&binary)
            .status()
            .unwrap()
            .success()
    );
    let shop = Shop::start(&binary);
    let record = Record::new().args([Path::new("--lines"), Path::new("-o"), &capture]);
    Saved {
        live: record.for_cpu_time(shop.service.id(), 2.5),
        bytes: std::fs::read(capture).unwrap(),
        pid: shop.service.id(),
    }
});

fn folder_with_capture() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.awaitscope"), &SAVED.bytes).unwrap();
    folder
}

fn lines(recording: &Recording) -> Vec<(&[String], u64)> {
    (recording.stacks.iter().map(|it| (&*it.frames, it.count))).collect()
}

fn report(folder: &Path, arguments: &str) -> Output {
    let mut report = Command::new(agent());
    report.arg("report").args(arguments.split(' '));
    report.current_dir(folder).output().unwrap()
}

#[track_caller]
fn assert_refused(folder: &Path, arguments: &str, status: i32, words: &str) {
    let output = report(folder, arguments);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && said.contains(words),
        "{arguments}: {said}"
    );
}

#[test]
fn a_capture_gives_what_its_recording_gave_without_the_binary() {
    let folder = folder_with_capture();
    let again = report_in(folder.path(), "a.awaitscope --lines -o b.awaitscope");
    assert!(
        again.count(|it| it
            .frames
            .iter()
            .any(|it| it.starts_with("shop::hash_cart (")))
            > 300
    );
    assert_eq!(lines(&again), lines(&SAVED.live));
    assert_eq!(again.stats, SAVED.live.stats);
    assert!(!again.stderr.contains("warning"));
    let copied = report_in(folder.path(), "b.awaitscope --lines");
    assert_eq!(
        (lines(&copied), &copied.stats),
        (lines(&again), &again.stats)
    );
    assert!((SAVED.bytes.len() as u64) < 30 * again.stat("samples") + 30_000);

    let physical = report_in(folder.path(), "a.awaitscope --stacks physical");
    let on_worker = [
        "tokio::runtime::scheduler::multi_thread::worker::run",
        "shop::hash_cart",
    ];
    let score = physical.score("shop::hash_cart", |it| {
        it.has_in_order(&on_worker) && !it.has("shop::checkout")
    });
    score.assert_good("physical", 300);
}

#[test]
fn filters_split_a_capture_and_lose_nothing() {
    let folder = folder_with_capture();
    let whole = report_in(folder.path(), "a.awaitscope");
    let filtered = |filter: &str| report_in(folder.path(), &format!("a.awaitscope {filter}"));
    let samples = |filter: &str| filtered(filter).stat("selected");
    let all = whole.stat("samples");

    let parts = ["--to 0.5", "--from 500ms --to 1s", "--from 1"].map(samples);
    assert!(
        parts.iter().all(|&it| it > 0) && parts.iter().sum::<u64>() == all,
        "{parts:?}"
    );
    let checkout = whole.count(|it| it.frames.iter().any(|it| it.contains("shop::checkout")));
    assert_eq!(samples("--frame shop::checkout"), checkout);
    assert_eq!(samples("--without-frame shop::checkout"), all - checkout);
    assert_eq!(
        samples("--frame shop::checkout --without-frame shop::checkout"),
        0
    );
    assert_eq!(samples(&format!("--pid {}", SAVED.pid)), all);
    assert_eq!(samples("--process other --process shop"), all);
    let (workers, main) = (
        samples("--thread tokio-"),
        samples(&format!("--thread {}", SAVED.pid)),
    );
    assert!(
        workers > checkout && workers + main == all,
        "{workers}, {main}"
    );
    assert!(
        filtered("--process sho")
            .stderr
            .contains("nothing passes the filters")
    );

    filtered("--frame hash_query -o part.awaitscope");
    let part = report_in(folder.path(), "part.awaitscope --from 0");
    assert_eq!(lines(&part), lines(&filtered("--frame hash_query")));
    assert_refused(
        folder.path(),
        "a.awaitscope --from 2 --to 1",
        2,
        "no time lies between",
    );
    assert_refused(
        folder.path(),
        "a.awaitscope -o ./a.awaitscope",
        1,
        "is an input too",
    );
}

#[test]
fn captures_add_up_and_compare_whatever_their_rates() {
    let folder = folder_with_capture();
    let (target, other) = (
        Target::scene(&["long-poll"]),
        folder.path().join("b.awaitscope"),
    );
    let record = Record::new().args([Path::new("-F"), Path::new("1994"), Path::new("-o"), &other]);
    let leaf = "scenes::tasks::in_long_poll";
    let in_leaf = record
        .for_cpu_time(target.id(), 0.3)
        .count(|it| it.has(leaf));
    let in_cart = report_in(folder.path(), "a.awaitscope").count(|it| it.has("shop::hash_cart"));

    let both = report_in(folder.path(), "a.awaitscope b.awaitscope --from 0");
    assert_eq!(both.count(|it| it.has("shop::hash_cart")), in_cart);
    assert!(both.count(|it| it.has(leaf)).abs_diff(in_leaf / 2) <= 10);
    assert!(both.stderr.contains("as if at 997 Hz"));

    let outputs = "-o d.folded -o d.svg -o d.pb.gz -o d.speedscope.json";
    for inputs in [
        "--diff b.awaitscope a.awaitscope",
        "b.awaitscope a.awaitscope --diff",
    ] {
        let output = report(folder.path(), &format!("{inputs} {outputs}"));
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && said.contains("% to 0.0%: scenes::"),
            "{said}"
        );
        let folded = std::fs::read_to_string(folder.path().join("d.folded")).unwrap();
        let weights = |name: &str| {
            let lines = folded.lines().filter(|line| line.contains(name));
            let weights = lines.map(|line| {
                Vec::from_iter(
                    line.rsplit(' ')
                        .take(2)
                        .map(|it| it.parse::<u64>().unwrap()),
                )
            });
            weights.fold((0, 0), |(before, after), it| {
                (before + it[1], after + it[0])
            })
        };
        assert_eq!(weights("shop::hash_cart"), (0, in_cart));
        assert!(weights(leaf).0.abs_diff(in_leaf / 2) <= 10 && weights(leaf).1 == 0);
    }
    let mut pprof = Command::new("go");
    pprof.args("tool pprof -top -sample_index=samples d.pb.gz".split(' '));
    let top = String::from_utf8(pprof.current_dir(&folder).output().unwrap().stdout).unwrap();
    let total = |name| {
        top.lines()
            .find(|it| it.ends_with(name))
            .unwrap()
            .split_whitespace()
            .nth(3)
    };
    assert_eq!(total(" shop::hash_cart"), Some(&*in_cart.to_string()));
    assert!(total(leaf).unwrap().starts_with('-'), "{top}");
    assert_refused(folder.path(), "a.awaitscope --diff", 2, "--diff OLD NEW");
    assert_refused(
        folder.path(),
        "--diff a.awaitscope b.awaitscope -o d.otlp.pb",
        2,
        "cannot show a diff",
    );
}

#[test]
fn a_wall_capture_has_each_mode_and_a_cpu_capture_says_that_it_has_not() {
    let folder = folder_with_capture();
    let (mut target, capture) = (
        Target::scene(&["waits-starved"]),
        folder.path().join("w.awaitscope"),
    );
    let record = Record::new().args([Path::new("--mode=wall"), Path::new("-o"), &capture]);
    let recorder = record.pid(target.id()).start();
    target.nudge();
    target.read_line();
    let live = recorder.interrupt();
    let [wall, wait, cpu] = ["", " --mode wait", " --mode cpu"]
        .map(|mode| report_in(folder.path(), &format!("w.awaitscope{mode}")));
    assert_eq!((lines(&wall), &wall.stats), (lines(&live), &live.stats));
    assert!(wall.stderr.contains("Longest polls:") && !cpu.stderr.contains("Longest polls:"));
    let [wall, wait, cpu] = [wall, wait, cpu].map(|it| it.count(|_| true) as f64);
    assert!(wait > 100_000.0 && cpu > 10.0 && (wait + cpu * 1e6 / 997.0 - wall).abs() < 100.0);
    assert_refused(
        folder.path(),
        "a.awaitscope --mode wait",
        1,
        "record with --mode wall",
    );
}

#[test]
fn a_killed_recording_keeps_what_it_had_written() {
    let (folder, target) = (tempfile::tempdir().unwrap(), Target::scene(&["long-poll"]));
    let capture = folder.path().join("a.awaitscope");
    let recorder = Record::new()
        .args([Path::new("-o"), &capture])
        .pid(target.id())
        .start();
    let mut size = 0;
    let so_far = eventually("samples on the disk", || {
        let grown = capture.metadata().ok()?.len();
        let is_worth_a_look = std::mem::replace(&mut size, grown) < grown && grown > 2000;
        let samples = is_worth_a_look.then(|| report_in(folder.path(), "a.awaitscope"));
        samples.map(|it| it.stat("samples")).filter(|&it| it > 500)
    });
    recorder.signal(Signal::KILL);
    drop(recorder);
    let kept = report_in(folder.path(), "a.awaitscope");
    assert!(kept.stat("samples") >= so_far && kept.stderr.contains("has no end"));
    assert!(kept.count(|it| it.has("scenes::tasks::in_long_poll")) > 400);
}

#[test]
fn a_full_disk_leaves_a_file_that_opens_and_a_whole_one_elsewhere() {
    let (folder, target) = (tempfile::tempdir().unwrap(), Target::scene(&["long-poll"]));
    let small = folder.path().join("small");
    std::fs::create_dir(&small).unwrap();
    let mount = "mount -t tmpfs -o size=12k none \"$0\" && exec \"$@\"";
    let capture = small.join("a.awaitscope");
    let record = Record::new().under([
        "unshare",
        "--mount",
        "sh",
        "-c",
        mount,
        small.to_str().unwrap(),
    ]);
    let record = record.args([Path::new("-o"), &capture]).pid(target.id());
    let mut recorder = record.start_with(|command| _ = command.env("TMPDIR", folder.path()));
    recorder.wait_for("no space left on device; make room");
    let mut file =
        File::open(format!("/proc/{}/root{}", recorder.id(), capture.display())).unwrap();
    let live = recorder.interrupt();
    assert_eq!(live.status.code(), Some(1));

    let mut copy = File::create(folder.path().join("cut.awaitscope")).unwrap();
    std::io::copy(&mut file, &mut copy).unwrap();
    let cut = report_in(folder.path(), "cut.awaitscope");
    assert!(
        (1..live.stat("samples")).contains(&cut.stat("samples"))
            && cut.stderr.contains("has no end")
    );
    let spare = live
        .stderr
        .split_once("all is saved as ")
        .unwrap()
        .1
        .lines()
        .next();
    assert_eq!(
        lines(&report_in(folder.path(), spare.unwrap())),
        lines(&live)
    );
}

#[test]
fn a_damaged_capture_is_read_up_to_the_damage() {
    let folder = folder_with_capture();
    let write = |bytes: &[u8]| std::fs::write(folder.path().join("b.awaitscope"), bytes).unwrap();
    let mut bytes = SAVED.bytes.clone();
    // In the last block, before the end's 16 bytes.
    let at = bytes.len() - 30;
    bytes[at] ^= 1;
    write(&bytes);
    let kept = report_in(folder.path(), "b.awaitscope --from 0");
    assert!(
        kept.stderr.contains("is damaged") && kept.stat("selected") == SAVED.live.stat("samples")
    );
    write(&bytes[..20]);
    assert_refused(folder.path(), "b.awaitscope", 1, "before its first sample");
    bytes[8] = 200;
    write(&bytes);
    assert_refused(
        folder.path(),
        "b.awaitscope",
        1,
        "is a capture of format 200",
    );
}

/// Every later version must read this file as it is.
#[test]
fn format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    let kept = workspace().join("tests/captures/format-1.awaitscope");
    std::fs::copy(kept, folder.path().join("a.awaitscope")).unwrap();
    let folded = |options: &str| {
        let output = report(
            folder.path(),
            &format!("a.awaitscope -o a.folded {options}"),
        );
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("warning")
        );
        std::fs::read_to_string(folder.path().join("a.folded")).unwrap()
    };
    assert_eq!(
        folded("--lines"),
        "route (app.rs:3);[delay] 2500\nroute (app.rs:3);work (app.rs:9) 30000\n"
    );
    assert_eq!(folded("--mode=cpu"), "route;work 3\n");
    assert_eq!(
        folded("--mode=cpu --stacks=physical --thread=worker --from=1"),
        "executor;work 2\n"
    );
}
