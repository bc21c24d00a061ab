//! What a target puts where the agent looks for debug info. Each secret is a true debug file, so its
//! names would show if it were read.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use awaitscope_tests::{Diagnosis, Record, Recording, agent, eventually, with_capabilities};
use rustix::process::Signal;

use crate::tripwire::Tripwire;
use crate::workshop::{
    AS_USER, PERF_RECORD, USER, Workshop, assert_named, assert_unnamed, only_line, record_all,
};

/// `link CASE` builds a program whose debug file is `CASE.debug` beside it. `hide CASE FOLDER` moves
/// that away, and leaves the user's link to it.
const FUNCTIONS: &str = r#"
link() { build $1; detach $1 $1.debug; objcopy --add-gnu-debuglink=$1.debug $1; chown 61001:61001 $1; }
plant() { ln -sf $1 $2; chown -h 61001:61001 $2; }
hide() { mv $1.debug $2; plant $PWD/$2/$1.debug $1.debug; }
mkdir -m 700 vault; mkdir public
link own; chown 61001 own.debug; chmod 600 own.debug
link closed; chmod 600 closed.debug
link linked; hide linked vault
"#;
const SECRETS: [&str; 2] = ["closed.debug", "vault/linked.debug"];

/// The capabilities of the unit, those of the sidecar, and the fewest that read another's process.
const UNIT: &str = "CAP_SYS_PTRACE CAP_DAC_OVERRIDE CAP_CHECKPOINT_RESTORE CAP_SYSLOG";
const SIDECAR: &str = "CAP_SYS_PTRACE CAP_DAC_OVERRIDE CAP_SYSLOG CAP_IPC_LOCK";
const FEWEST: &str = "CAP_SYS_PTRACE CAP_DAC_READ_SEARCH";

/// By root if there are no `capabilities`.
fn record_with(capabilities: &str) -> Record {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let paranoid = (level.trim().parse::<i32>().unwrap() > 2).then_some("CAP_SYS_ADMIN");
    let names = ["CAP_BPF", "CAP_PERFMON"].into_iter().chain(paranoid);
    let mut wrapper = with_capabilities(names.chain(capabilities.split(' ')));
    match capabilities {
        "" => wrapper.clear(),
        // It could not write to root's folder.
        FEWEST => wrapper.retain(|word| !word.starts_with("--re")),
        _ => {}
    }
    Record::new().under(wrapper)
}

fn workshop(script: &str) -> Workshop {
    Workshop::new(&format!("{FUNCTIONS}{script}"))
}

/// While this is open, whoever opens the file waits for 45 s.
fn lease(workshop: &Workshop, name: &str) -> File {
    const F_SETSIG: i32 = 10;
    let file = File::open(workshop.path(name)).unwrap();
    for (command, value) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // A child that another test is starting can have the file open for a moment.
        eventually("a lease", || {
            // SAFETY: both take a number. The signal is one that is ignored.
            (unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0).then_some(())
        });
    }
    file
}

#[test]
fn links_fifos_and_devices_lead_nowhere() {
    let workshop = workshop(
        "link magic; mv magic.debug public; plant /proc/self/root$PWD/public/magic.debug magic.debug
         link fifo; rm fifo.debug; mkfifo -m 666 fifo.debug
         link device; rm device.debug; mknod -m 666 device.debug c 1 3
         link leased
         build split -gsplit-dwarf; mv split-named.dwo vault; plant vault/split-named.dwo split-named.dwo
         build packed -gdwarf-4 -gsplit-dwarf; dwp -e packed; rm packed-named.dwo; chmod 600 packed.dwp
         build dwz; cp dwz twin; dwz -m vault/shared -M $PWD/vault/shared dwz twin
         link outside; hide outside public; mkdir jail",
    );
    let secrets = SECRETS.into_iter().chain([
        "public/magic.debug",
        "fifo.debug",
        "device.debug",
        "vault/split-named.dwo",
        "packed.dwp",
        "vault/shared",
    ]);
    let secrets = Tripwire::on(secrets.map(|it| workshop.path(it)));
    let outside = Tripwire::on([workshop.path("public/outside.debug")]);
    let stripped = ["closed", "linked", "magic", "fifo", "device", "leased"];
    let (partly, others) = (["split", "packed", "dwz"], ["own", "outside"]);
    let namespace = r#"unshare --mount sh -ec 'mount -t tmpfs none public; exec "$@"' sh"#;
    let chroot = r#"unshare --mount sh -ec 'mount --rbind / jail; mount -t tmpfs none jail$PWD/public
        exec chroot jail env -C $PWD "$@"' sh"#;
    for (capabilities, place) in [("", ""), (UNIT, chroot), (SIDECAR, namespace), (FEWEST, "")] {
        let lease = lease(&workshop, "leased.debug");
        let cases = stripped.iter().chain(&partly).chain(&others);
        let start = |case| workshop.start(&format!("exec {place} {AS_USER} ./{case} wait"));
        let recording = record_all(record_with(capabilities), cases.map(start));
        drop(lease);
        secrets.assert_untouched();
        for case in stripped {
            assert_unnamed(&recording, case);
        }
        for case in partly {
            assert!(recording.count(|it| it.has(&format!("{case}_outer"))) >= 30);
            assert_eq!(recording.count(|it| it.has(&format!("{case}_inlined"))), 0);
        }
        assert_named(&recording, "own");
        assert_eq!(outside.tripped().len(), usize::from(place.is_empty()));
        match place {
            "" => assert_named(&recording, "outside"),
            _ => assert_unnamed(&recording, "outside"),
        }
    }
}

#[test]
fn a_refusal_is_told_once_and_its_remedy_works() {
    let workshop = workshop("link kernel; plant /proc/uptime kernel.debug");
    let start = |case| workshop.start(&format!("exec {AS_USER} ./{case} wait"));
    let recording = record_all(Record::new(), ["linked", "linked", "kernel"].map(start));
    let told = only_line(&recording, "linked.debug is not read");
    assert!(told.contains(&format!("closed to user {USER}")) && told.contains("--debug-dir"));
    only_line(
        &recording,
        "kernel.debug is not read: it is no regular file",
    );

    let target = start("linked");
    Diagnosis::of(target.id()).assert("debug info", "warning", &["linked.debug is not read"]);
    let vault = ["--debug-dir".into(), workshop.path("vault")];
    let recording = record_all(Record::new().args(vault), [target]);
    assert_named(&recording, "linked");
    assert!(!recording.stderr.contains("warning"));
}

#[test]
fn a_users_link_does_not_lead_roots_process_or_a_debug_dir_to_a_secret() {
    let workshop = workshop("");
    let secret = Tripwire::on([workshop.path("vault/linked.debug")]);
    workshop.run("mkdir folder; cp -a linked.debug folder");
    let record = Record::new().args(["--debug-dir".into(), workshop.path("folder")]);
    let start = |case| workshop.start(&format!("exec ./{case} wait"));
    let recording = record_all(record, ["linked", "closed"].map(start));
    secret.assert_untouched();
    assert_unnamed(&recording, "linked");
    only_line(&recording, "whose link leads to it");
    assert_named(&recording, "closed");
}

#[test]
fn what_a_process_has_mapped_is_read_after_it_has_dropped_its_rights() {
    let workshop = workshop(&format!(
        "echo 'int setuid(int); __attribute__((constructor)) void drop(void) {{ setuid({USER}); }}' >drop.c
         build library -shared -fPIC; mv library vault
         build program drop.c -DTHEN=library_outer -Wl,--no-as-needed $PWD/vault/library
         mv program vault; chmod 700 vault/*
         build late drop.c; detach late late.debug; objcopy --add-gnu-debuglink=late.debug late
         chmod 600 late.debug"
    ));
    let secret = Tripwire::on([workshop.path("late.debug")]);
    for capabilities in [UNIT, SIDECAR] {
        let start = |path| workshop.start(&format!("exec {path} wait"));
        let targets = ["vault/program", "./late"].map(start);
        let recording = record_all(record_with(capabilities), targets);
        assert_named(&recording, "program");
        assert_named(&recording, "library");
        assert_unnamed(&recording, "late");
        secret.assert_untouched();
    }
}

#[test]
fn a_process_that_ended_unseen_does_not_get_its_parents_rights() {
    let workshop = workshop("mkfifo cue");
    let secrets = Tripwire::on(SECRETS.map(|it| workshop.path(it)));
    let script = format!(
        "read _ <cue; for case in own closed linked; do {AS_USER} ./$case; done; read _ <cue"
    );
    let recorder = (Record::new().args(["--"]).args(workshop.command(&script))).start();
    recorder.signal(Signal::STOP);
    workshop.run("echo >cue; sleep 0.1; echo >cue");
    recorder.signal(Signal::CONT);
    let recording = recorder.finish();
    secrets.assert_untouched();
    assert!(recording.count(|it| it.has("own_inlined") || it.has("burn")) >= 30);
    for case in ["closed", "linked"] {
        only_line(&recording, &format!("{case}.debug is not read"));
    }
}

#[test]
fn the_paths_in_a_perf_data_get_no_more_rights_than_their_author() {
    let workshop = workshop(&format!(
        "build hidden; mv hidden vault; mkdir data
         {PERF_RECORD} --no-buildid -o data/perf.data sh -c './own; ./closed; ./linked; vault/hidden'"
    ));
    let report = || {
        let mut command = Command::new(agent());
        command.args("report data/perf.data -o a.folded --stats a.json".split(' '));
        command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
        let run = command.current_dir(workshop.path("")).output().unwrap();
        let (folded, stats) = (workshop.path("a.folded"), workshop.path("a.json"));
        let said = String::from_utf8(run.stderr).unwrap();
        Recording::read(&folded, &stats, run.status, said)
    };
    let has_names = |report: &Recording, case: &str| {
        let is_unnamed = report.count(|it| !it.within(&format!("{case}+0x")).is_empty()) >= 30;
        assert!(report.count(|it| it.has("burn")) >= 30);
        !is_unnamed
    };
    let secrets = Tripwire::on(SECRETS.map(|it| workshop.path(it)));
    let of_root = report();
    let cases = ["own", "closed", "linked", "hidden"];
    assert_eq!(
        cases.map(|it| has_names(&of_root, it)),
        [true, false, false, true]
    );

    workshop.run(&format!("chown {USER}:{USER} data/perf.data"));
    let hidden = Tripwire::on([workshop.path("vault/hidden")]);
    let of_user = report();
    assert_eq!(
        cases.map(|it| has_names(&of_user, it)),
        [true, false, false, false]
    );
    only_line(&of_user, &format!("hidden: it is closed to user {USER}"));
    hidden.assert_untouched();
    secrets.assert_untouched();
}
