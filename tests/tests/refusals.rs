//! What cannot work is refused in one line, with its cause and remedy, before anything runs.

use std::process::Command;

use awaitscope_tests::{Target, agent};

/// Runs `wrapper awaitscope record arguments -- touch ran` in an empty folder.
#[track_caller]
fn refusal(wrapper: &[&str], arguments: &[&str]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .arg(agent())
        .args(["record", "-d=5"])
        .args(arguments)
        .args(["--", "touch", "ran"]);
    let run = command.current_dir(folder.path()).output().unwrap();
    let said = String::from_utf8(run.stderr).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{said}");
    (run.status.code(), said)
}

#[track_caller]
fn assert_refused(wrapper: &[&str], arguments: &[&str], cause: &str, remedy: &str) {
    let (status, said) = refusal(wrapper, arguments);
    assert_eq!((status, said.lines().count()), (Some(1), 1), "{said}");
    let (first, second) = said.split_once("; ").unwrap();
    assert!(first.contains(cause) && second.contains(remedy), "{said}");
}

#[test]
fn a_missing_privilege() {
    let without = |capabilities| ["setpriv", "--inh-caps=-all", capabilities];
    assert_refused(
        &without("--bounding-set=-all"),
        &[],
        "CAP_BPF and CAP_PERFMON",
        "sudo",
    );
    assert_refused(
        &without("--bounding-set=-all,+bpf"),
        &[],
        "needs CAP_PERFMON",
        "sudo",
    );
    let fake_root = ["unshare", "--user", "--map-root-user"];
    assert_refused(&fake_root, &[], "user namespace", "root of the host");
}

#[test]
fn a_pid_that_does_not_exist() {
    // Above the largest that Linux gives.
    assert_refused(
        &[],
        &["-p", "4194305"],
        "there is no process 4194305",
        "pgrep",
    );
}

#[test]
fn a_thread_in_place_of_its_process() {
    let target = Target::scene(&["long-poll"]);
    let threads = std::fs::read_dir(format!("/proc/{}/task", target.id())).unwrap();
    let thread = threads
        .last()
        .unwrap()
        .unwrap()
        .file_name()
        .into_string()
        .unwrap();
    assert_refused(
        &[],
        &["-p", &thread],
        "is a thread",
        &format!("-p {}", target.id()),
    );
}

#[test]
fn a_kernel_without_btf() {
    let hide = "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"";
    let wrapper = ["unshare", "--mount", "sh", "-c", hide, "sh"];
    assert_refused(&wrapper, &[], "no BTF", "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn an_output_that_cannot_be_written() {
    let second_is_bad = ["-o", "good.svg", "-o", "missing/a.svg"];
    assert_refused(
        &[],
        &second_is_bad,
        "cannot write missing/a.svg",
        "create its folder",
    );
    assert_refused(&[], &["--stats", "."], "is a directory", "choose a path");
}

#[test]
fn a_command_that_does_not_exist() {
    assert_refused(&["PATH=/nowhere"], &[], "cannot run touch", "full path");
}

#[test]
fn wrong_use_has_its_own_status() {
    for (arguments, hint) in [
        (["-o", "a.png"], ".folded"),
        (["-F", "0"], "1.."),
        (["--mode", "gpu"], "cpu"),
    ] {
        let (status, said) = refusal(&[], &arguments);
        assert!(status == Some(2) && said.contains(hint), "{said}");
    }
}
