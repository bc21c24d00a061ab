//! The paths that a runtime chooses: its socket, its temporary folder, its PDBs and its perf map.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::process::Command;

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_proc::Proc;
use awaitscope_tests::{Record, Target, child_of, fixture};

use crate::tripwire::Tripwire;
use crate::workshop::{AS_USER, USER, Workshop, only_line, record_all};

/// A runtime cuts a longer path of its socket off.
const LONGEST_SOCKET_PATH: usize = 107;

#[test]
fn another_users_socket_is_never_connected_to() {
    let workshop = Workshop::new(
        "build runtime -shared -fPIC; mv runtime libcoreclr.so; mkdir theirs; ln -s theirs link
         build app -Wl,--no-as-needed $PWD/libcoreclr.so",
    );
    let start =
        |folder: &str| workshop.start(&format!("TMPDIR={folder} exec {AS_USER} ./app wait"));
    let whole = workshop.path("socket").display().to_string();
    let cut_off = start(&format!("{whole:/>LONGEST_SOCKET_PATH$}"));
    let linked = start("$PWD/link");
    let ticks = Proc(linked.id()).start_ticks().unwrap();
    let name = format!("theirs/dotnet-diagnostic-{}-{ticks}-socket", linked.id());
    for (target, name) in [(cut_off, "socket"), (linked, &name)] {
        let listener = UnixListener::bind(workshop.path(name)).unwrap();
        listener.set_nonblocking(true).unwrap();
        workshop.run(&format!("chmod 666 {name}"));
        let recording = record_all(Record::new(), [target]);
        only_line(
            &recording,
            "another process listens on its diagnostics socket",
        );
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn the_bridge_and_a_pdb_get_no_more_than_the_apps_rights() {
    let sdk = Sdk::newest();
    let runtime = sdk.runtime();
    let built = sdk.project("tests/dotnet-apps/stand-in").build();
    let workshop = Workshop::new(&format!(
        "cp -rL '{}' app; chown {USER} app/*.pdb; chmod 600 app/*.pdb; mkdir temporary",
        built.directory().display()
    ));
    let dll = workshop.path("app").join(built.dll().file_name().unwrap());
    // Root without capabilities reaches the runtime wherever that is installed.
    let (usual, mut command) = (runtime.command(&built), Command::new("setpriv"));
    command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    command.arg(usual.get_program()).arg(&dll).arg("mimic");
    command.envs(
        usual
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let mut app = Running::spawn(command.env("TMPDIR", workshop.path("temporary")));
    assert_eq!(app.read_line(), "ready");
    workshop.run(&format!("chown {USER} temporary"));

    let closed = Tripwire::on([workshop.path("temporary"), dll.with_extension("pdb")]);
    let recording = Record::new().args(["--bridge"]).for_cpu_time(app.id(), 0.5);
    closed.assert_untouched();
    assert!(recording.stat("async_records") > 0);
    let maps = fs::read_to_string(format!("/proc/{}/maps", app.id())).unwrap();
    assert!(maps.contains("Bridge.dll (deleted)"), "{maps}");
}

#[test]
fn roots_perf_map_is_read_only_for_a_process_that_may_read_it_or_writes_it() {
    let jit = fixture("tiny-jit");
    let workshop = Workshop::new(&format!("cp '{}' .", jit.display()));
    for (mode, descriptor, is_read) in [
        (600, "", false),
        (644, "", true),
        (600, "7>>perf-1.map", true),
    ] {
        let script = format!(
            "mount --bind . /tmp; cd /tmp; : >perf-1.map; chmod {mode} perf-1.map
             exec {AS_USER} ./tiny-jit silent {descriptor}"
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--pid", "--kill-child", "sh", "-ec", &script]);
        let mut target = Target::start(unshare.current_dir(workshop.path("")));
        let map = workshop.path("perf-1.map");
        let line = format!("{} 40 marker\n", target.read_line());
        fs::write(&map, line).unwrap();
        let secret = Tripwire::on([map]);
        let recorder = Record::new().pid(child_of(target.id())).start();
        target.nudge();
        let recording = recorder.finish();
        assert_eq!(recording.count(|it| it.has("marker")) > 0, is_read);
        assert_eq!(secret.tripped().len(), usize::from(is_read));
        assert_eq!(
            recording.stderr.contains("belongs to another user"),
            !is_read
        );
    }
}
