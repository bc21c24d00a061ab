//! Capabilities and descriptors that are missing.

use std::os::unix::fs::PermissionsExt;

use awaitscope_tests::{output, program, with_capabilities};

use super::*;

/// Those of the systemd unit.
const CAPABILITIES: [&str; 6] = [
    "bpf",
    "perfmon",
    "sys_ptrace",
    "dac_override",
    "checkpoint_restore",
    "syslog",
];

/// The user stays root, so that the files of the test are its own.
fn without(missing: &str) -> [String; 3] {
    let kept = CAPABILITIES.iter().filter(|it| **it != missing);
    let kept = String::from_iter(kept.map(|it| format!(",+{it}")));
    [
        "setpriv".into(),
        "--inh-caps=-all".into(),
        format!("--bounding-set=-all{kept}"),
    ]
}

fn app_of_another_user() -> (Target, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    output(Command::new("cp").arg(program("scenes")).arg(folder.path()));
    let mut command = Command::new("env");
    command
        .args(with_capabilities([]))
        .arg(folder.path().join("scenes"));
    let mut app = Target::start(command.arg("generations"));
    assert_eq!(app.read_line(), "ready");
    (app, folder)
}

/// What `record` says and its status, if that runs for a moment under `wrapper`.
fn try_to_record(wrapper: &[String], pid: u32) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("env");
    command.args(wrapper).arg(agent()).current_dir(&folder);
    command.args([
        "record",
        "-F",
        "997",
        "-d",
        "0.05",
        "-o",
        "a.folded",
        "-p",
        &pid.to_string(),
    ]);
    let run = command.output().unwrap();
    (run.status.code(), String::from_utf8(run.stderr).unwrap())
}

#[test]
fn each_capability_that_is_missing_is_named_or_done_without() {
    let _turn = turn();
    let (app, _folder) = app_of_another_user();
    for missing in CAPABILITIES {
        let (wrapper, name) = (without(missing), format!("CAP_{}", missing.to_uppercase()));
        let setup = DaemonSetup::of(app.id()).under(&wrapper);
        let (status, said) = try_to_record(&wrapper, app.id());
        println!("{name}: {status:?} {said}");
        match missing {
            "bpf" | "perfmon" => {
                assert!(status == Some(1) && said.contains(&format!("needs {name},")));
                let daemon = setup.command().output().unwrap();
                assert_eq!((daemon.status.code(), daemon.stderr), (status, said.into()));
            }
            "sys_ptrace" | "dac_override" => {
                let remedy = "grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
                assert!(status == Some(0) && said.contains(remedy));
                let daemon = setup.start();
                daemon.wait_for(remedy, 1);
                daemon.wait_for_samples("", &[], 20);
                assert_eq!(daemon.count("", &FAMILY), 0);
            }
            _ => {
                let recording = Record::new().under(wrapper).for_cpu_time(app.id(), 0.3);
                assert_has_callers(&recording, &FAMILY);
                setup.start().wait_for_samples("", &FAMILY, 20);
            }
        }
    }
}

#[test]
fn too_few_descriptors_are_named_as_the_cause() {
    let _turn = turn();
    let app = Target::scene(&["generations"]);
    let is_enough = |most: &u32| {
        let limit = ["prlimit".into(), format!("--nofile={most}")];
        let (status, said) = try_to_record(&limit, app.id());
        let is_refusal = status == Some(1) && said.contains("; raise the limit on open files");
        assert!(is_refusal || status == Some(0), "{most}: {said}");
        !is_refusal
    };
    // There is one for each CPU.
    assert!((10..1000).find(is_enough) > Some(10));
}
