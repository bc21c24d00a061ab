//! `awaitscope doctor` names each obstacle, its verdict is `record`'s, and its remedies work.

use std::path::Path;
use std::process::{Command, Stdio};

use awaitscope_tests::{Diagnosis, Record, Target, agent, child_of, fixture, program};

/// The names that setpriv knows them by, and whether `record` refuses without them.
const CAPABILITIES: [(&str, bool); 7] = [
    ("bpf", true),
    ("perfmon", true),
    ("sys_ptrace", false),
    ("dac_read_search", false),
    ("dac_override", false),
    ("syslog", false),
    ("checkpoint_restore", false),
];
const NOBODY: [&str; 4] = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
];

fn start(program: &Path) -> Target {
    let mut target = Target::start(&mut Command::new(program));
    target.read_line();
    target
}

/// What `record` says if it refuses.
fn refusal(wrapper: &[&str]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("env");
    command.args(wrapper).arg(agent()).current_dir(&folder);
    let run = command.args(["record", "--", "true"]).output().unwrap();
    (!run.status.success()).then(|| String::from_utf8(run.stderr).unwrap())
}

/// The check fails in the words with which `record` refuses.
#[track_caller]
fn assert_fails_as_record(wrapper: &[&str], name: &str) -> Diagnosis {
    let diagnosis = Diagnosis::run(wrapper, &[]);
    let line = diagnosis.line(name).replacen("failed", "error", 1);
    assert_eq!(Some(line + "\n"), refusal(wrapper));
    assert!(!diagnosis.can_record);
    diagnosis
}

fn after_mounting(script: &str) -> [&str; 6] {
    ["unshare", "--mount", "sh", "-c", script, "sh"]
}

#[test]
fn root_can_record_and_the_sampler_is_really_tried() {
    let diagnosis = Diagnosis::run(&[], &[]);
    let features = [
        "BTF",
        "bpf system call",
        "BPF ring buffer",
        "mappable BPF array",
    ];
    for name in features
        .iter()
        .chain(&["bpf_loop", "raw tracepoint", "cpu-clock event"])
    {
        diagnosis.assert(name, "ok", &[]);
    }
    diagnosis.assert("sampler", "ok", &["took a sample"]);
    assert!(diagnosis.can_record);
}

#[test]
fn each_missing_capability_is_named_with_its_loss() {
    for (capability, is_required) in CAPABILITIES {
        let name = format!("CAP_{}", capability.to_uppercase());
        // These two stand in for others.
        let wider = match capability {
            "bpf" | "perfmon" | "checkpoint_restore" => ",-sys_admin",
            "dac_read_search" => ",-dac_override",
            _ => "",
        };
        let dropped = format!("--bounding-set=-{capability}{wider}");
        let wrapper = ["setpriv", "--inh-caps=-all", &dropped];
        let diagnosis = Diagnosis::run(&wrapper, &[]);
        let status = if is_required { "failed" } else { "warning" };
        diagnosis.assert(
            &name,
            status,
            &["missing", &format!("--cap-add={}", &name[4..])],
        );
        // Debian's kernels may want CAP_SYS_ADMIN.
        if wider == ",-sys_admin" {
            assert_eq!(diagnosis.can_record, refusal(&wrapper).is_none(), "{name}");
        } else {
            assert!(diagnosis.can_record, "{name}");
        }
        if is_required {
            diagnosis.assert("sampler", "unknown", &["cannot tell"]);
        }
    }
}

#[test]
fn a_user_is_told_what_to_grant_and_that_is_enough() {
    // The agent may lie where only root can see it.
    let folder = tempfile::tempdir().unwrap();
    let open_to_all = "cp \"$1\" \"$0\"/ && chmod 777 \"$0\" && shift && exec setpriv $SETPRIV \"$0\"/awaitscope \"$@\"";
    let target = start(&fixture("idle"));
    let run = |capabilities: &str| {
        let user = NOBODY[1..].join(" ");
        let options =
            format!("SETPRIV={user} --inh-caps={capabilities} --ambient-caps={capabilities}");
        let wrapper = [
            &options,
            "sh",
            "-c",
            open_to_all,
            folder.path().to_str().unwrap(),
        ];
        Diagnosis::run(&wrapper, &["-p", &target.id().to_string()])
    };
    let plain = run("-all");
    plain.assert("bpf_loop", "unknown", &["cannot tell"]);
    plain.assert("access", "failed", &["not permitted", "sudo"]);
    let remedy = plain.line("CAP_BPF");
    let names = remedy.split_once("AmbientCapabilities=").unwrap().1;
    let names: Vec<_> = names.split(' ').map(|it| it.replace("CAP_", "+")).collect();
    assert_eq!(names.len(), CAPABILITIES.len());

    let granted = run(&names.join(",").to_lowercase());
    granted.assert("access", "ok", &["user 0"]);
    granted.assert("debug info", "ok", &["DWARF"]);
    if !granted.can_record {
        granted.assert(
            "cpu-clock event",
            "failed",
            &["sysctl kernel.perf_event_paranoid=2"],
        );
    }
}

#[test]
fn obstacles_of_the_machine_are_named_as_record_names_them() {
    let no_btf = "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"";
    let diagnosis = assert_fails_as_record(&after_mounting(no_btf), "BTF");
    diagnosis.assert("bpf_loop", "ok", &[]);

    let locked = "mount -t tmpfs none /sys/kernel/security && echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown && exec \"$@\"";
    assert_fails_as_record(&after_mounting(locked), "lockdown");
    let slow = "mount -t tmpfs none /proc/sys/kernel && echo 50 > /proc/sys/kernel/perf_event_max_sample_rate && exec \"$@\"";
    assert_fails_as_record(&after_mounting(slow), "max sample rate");
    assert_fails_as_record(&["unshare", "--user", "--map-root-user"], "user namespace");

    assert_fails_as_record(&["unshare", "--pid", "--fork"], "/proc");
    assert!(Diagnosis::run(&["unshare", "--pid", "--fork", "--mount-proc"], &[]).can_record);
}

#[test]
fn a_seccomp_filter_that_refuses_bpf() {
    let wrapper = fixture("without-bpf");
    let diagnosis = Diagnosis::run(&[wrapper.to_str().unwrap()], &[]);
    diagnosis.assert("bpf system call", "failed", &["did not permit", "seccomp"]);
    diagnosis.assert("seccomp", "ok", &["a filter is on"]);
    diagnosis.assert("cpu-clock event", "ok", &[]);
}

#[test]
fn a_ring_is_described_and_left_as_it_is() {
    let shop = start(&program("shop"));
    let header = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", shop.id())).unwrap();
        let is_ring = |link: &Path| {
            link.read_link()
                .unwrap()
                .to_str()
                .unwrap()
                .contains("memfd:awaitscope")
        };
        let ring = descriptors
            .map(|it| it.unwrap().path())
            .find(|it| is_ring(it));
        let mut header = [0; 4096];
        std::io::Read::read_exact(
            &mut std::fs::File::open(ring.unwrap()).unwrap(),
            &mut header,
        )
        .unwrap();
        header
    };
    let before = header();
    let diagnosis = Diagnosis::of(shop.id());
    diagnosis.assert("runtime", "ok", &["tokio 1.", "with the SDK"]);
    diagnosis.assert("ring", "ok", &["format 1, free", "0 records dropped"]);
    diagnosis.assert("unwind tables", "ok", &[]);
    diagnosis.assert("debug info", "ok", &["DWARF"]);
    assert!(header() == before);

    let recorder = Record::new().pid(shop.id()).start();
    Diagnosis::of(shop.id()).assert("ring", "ok", &["held by another agent"]);
    drop(recorder);
    Diagnosis::of(shop.id()).assert("ring", "ok", &["its last agent has stopped"]);
}

#[test]
fn the_c_abi_and_a_second_copy_of_it() {
    let linked = Diagnosis::of(start(&fixture("idle-c-abi")).id());
    linked.assert("runtime", "ok", &["C ABI"]);
    linked.assert("ring", "ok", &["free"]);

    let mut command = Command::new(program("shop"));
    let mut shop = Target::start(command.env("LD_PRELOAD", fixture("libawaitscope.so.1")));
    shop.read_line();
    Diagnosis::of(shop.id()).assert("copies of the SDK", "warning", &["link all its parts"]);
}

#[test]
fn tokio_without_a_ring() {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 1 && exec \"$0\""]);
    let mut shop = Target::start(limited.arg(program("shop")));
    shop.read_line();
    Diagnosis::of(shop.id()).assert("runtime", "warning", &["tokio", "awaitscope_sdk::spawn"]);
}

#[test]
fn a_stripped_program_is_mended_by_its_debug_file() {
    let target = start(&fixture("idle-stripped"));
    let diagnosis = Diagnosis::of(target.id());
    diagnosis.assert("unwind tables", "ok", &[]);
    diagnosis.assert("debug info", "warning", &["stripped", "--debug-dir"]);
    assert!(diagnosis.can_record);

    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(fixture("idle"), folder.path().join("idle")).unwrap();
    let (pid, folder) = (target.id().to_string(), folder.path().to_str().unwrap());
    let mended = Diagnosis::run(&[], &["-p", &pid, "--debug-dir", folder]);
    mended.assert("debug info", "ok", &["DWARF in", folder]);
}

#[test]
fn a_stripped_library_warns_and_a_deleted_one_needs_a_capability() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libown.so");
    std::fs::copy(fixture("idle-library"), &library).unwrap();
    let mut target = Target::start(Command::new(fixture("idle")).env("LD_PRELOAD", &library));
    target.read_line();
    std::fs::remove_file(library).unwrap();
    let words = ["libown.so", "do not strip"];
    Diagnosis::of(target.id()).assert("only exported names", "warning", &words);

    let dropped = "--bounding-set=-sys_admin,-checkpoint_restore";
    let pid = target.id().to_string();
    let diagnosis = Diagnosis::run(&["setpriv", "--inh-caps=-all", dropped], &["-p", &pid]);
    diagnosis.assert("file", "warning", &["deleted", "CAP_CHECKPOINT_RESTORE"]);
}

#[test]
fn a_program_without_unwind_tables_has_its_rules_inferred() {
    let diagnosis = Diagnosis::of(start(&fixture("idle-bare")).id());
    diagnosis.assert("unwind tables", "ok", &["incomplete", "inferred"]);
    diagnosis.assert("debug info", "warning", &["only symbols", "-g"]);
}

#[test]
fn programs_whose_rules_cannot_be_inferred() {
    for (name, what) in [
        ("idle-frame-pointers", "has frame pointers"),
        ("idle-opaque", "has no frame pointers"),
    ] {
        let diagnosis = Diagnosis::of(start(&fixture(name)).id());
        let words = [what, "-fasynchronous-unwind-tables"];
        diagnosis.assert("unwind tables", "warning", &words);
        // On aarch64 the start-up code, which has tables, is a tenth of so small a program.
        if cfg!(target_arch = "x86_64") {
            diagnosis.assert("unwind tables", "warning", &["none"]);
        }
    }
}

#[test]
fn a_process_in_a_container_and_one_that_is_not_there() {
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--mount", "--kill-child"]);
    let mut target = Target::start(unshare.arg(fixture("idle")));
    target.read_line();
    let diagnosis = Diagnosis::of(child_of(target.id()));
    diagnosis.assert("namespaces", "ok", &["PID, mount", "process 1"]);

    let diagnosis = Diagnosis::of(4_194_305);
    diagnosis.assert(
        "access",
        "failed",
        &["there is no process 4194305", "pgrep"],
    );
    diagnosis.assert("sampler", "ok", &[]);
    assert!(!diagnosis.can_record);
}

#[test]
fn the_text_is_plain_and_short_whatever_the_target_is_called() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a\x1b[31m\rb");
    // A file that this process has open for writing could not be run by another test's child.
    let copied = Command::new("cp").arg(fixture("idle")).arg(&path).status();
    assert!(copied.unwrap().success());
    let target = start(&path);
    let doctor = || {
        let mut command = Command::new(agent());
        command.args(["doctor", "-p", &target.id().to_string()]);
        command
    };
    let text = String::from_utf8(doctor().output().unwrap().stdout).unwrap();
    println!("{text}");
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'));
    assert!(text.contains("a\u{fffd}[31m\u{fffd}b") && text.contains("libc.so.6"));
    assert!(text.lines().count() < 50 && text.contains("\nRecording will work"));

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let run = doctor()
        .stdout(closed)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(run.status.success() && run.stderr.is_empty());
    assert_eq!(
        doctor().arg("--mend").output().unwrap().status.code(),
        Some(2)
    );
}
