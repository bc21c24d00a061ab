//! Recordings that cannot be joined. Each message says what to run instead.

use std::process::Command;

use awaitscope_tests::{agent, wait_for_cpu_time};

use crate::harness::{DWARF, EVENTS, FRAME_POINTERS, Files, assert_refused, said, turn};
use crate::routes::{serve, shop_with_frame_pointers};

#[test]
fn each_wrong_recording_is_told_its_remedy() {
    let _turn = turn();
    let (shop, load) = serve(&mut Command::new(shop_with_frame_pointers()));
    let (files, pid) = (Files::new(), shop.id());
    let sample = |name: &str, pid, options: &str| {
        files.sample(pid, &format!("-B -o {name} {options}"), || {
            wait_for_cpu_time(pid, 0.03)
        });
    };
    sample("before", pid, FRAME_POINTERS);
    let saver = files.save_events(pid);
    sample("good", pid, FRAME_POINTERS);
    sample("clock", pid, "-g");
    sample("flat", pid, "-k mono");
    sample("dwarf", pid, DWARF);
    drop(load);
    let (other, _load) = serve(&mut Command::new(shop_with_frame_pointers()));
    sample("other", other.id(), FRAME_POINTERS);
    saver.interrupt();
    drop((shop, other));

    let script = |data| files.script(&format!("-i {data} --dlarg {EVENTS}"));
    let report = |data| files.report(&format!("{data} {EVENTS} -o -"));
    assert!(script("good").status.success() && report("good").status.success());
    for (data, remedy) in [
        ("clock", "perf record -k mono"),
        ("flat", "perf record -k mono -g"),
        ("other", &format!("perf record -k mono -g -p {pid}")),
        ("before", "do not overlap in time"),
    ] {
        assert_refused(&script(data), remedy);
        assert_refused(&report(data), remedy);
    }
    assert_refused(
        &script("dwarf"),
        "awaitscope report perf.data events.awaitscope",
    );
    assert_refused(&files.report(EVENTS), "perf record -k mono -g");

    for (arguments, remedy) in [
        ("", "--dlarg EVENTS.awaitscope"),
        ("--dlarg missing", "check the path"),
        ("--dlarg good", "awaitscope record --events-only"),
        ("--dlarg events.awaitscope --dlarg --wrong", "--wrong"),
    ] {
        assert_refused(&files.script(&format!("-i good {arguments}")), remedy);
    }
}

#[test]
fn events_only_writes_one_capture_and_passes_on_the_commands_status() {
    let files = Files::new();
    let record = |words: &[&str]| {
        let mut command = files.command(agent());
        command
            .args(["record", "--events-only"])
            .args(words)
            .output()
            .unwrap()
    };
    assert_refused(&record(&["-o", "p.svg", "--", "true"]), "awaitscope report");
    assert_refused(&record(&["-F", "99", "--", "true"]), "cannot be used with");
    assert_refused(&record(&["--", "./missing"]), "cannot run");
    assert_eq!(files.path("").read_dir().unwrap().count(), 0);

    let output = record(&["--", "sh", "-c", "exit 7"]);
    assert_eq!(output.status.code(), Some(7));
    assert!(said(&output).contains("nothing to join") && files.path(EVENTS).exists());
}
