//! Rings that the agent must not take. Their apps get physical stacks, and the user is told why.

use awaitscope_tests::{Diagnosis, wait_for_cpu_time};

use super::*;

const NEWER: &str = "its ring has format 2 and this awaitscope reads format 1; upgrade awaitscope";

#[test]
fn each_is_refused_for_its_reason_and_gets_no_lease() {
    let folder = tempfile::tempdir().unwrap();
    let reasons = [
        ("unsealed", "is not sealed against shrinking"),
        ("short", "sizes in its ring's header are impossible"),
        ("folded", "trampolines overlap"),
        ("read-only", "cannot be mapped"),
        ("huge-pages", "is not a memfd of ordinary pages"),
        ("impostor", "is not a memfd of ordinary pages"),
        ("many", "has over 8 rings"),
        ("newer", NEWER),
    ];
    let others = reasons.map(|(trick, _)| hostile(&[trick, folder.path().to_str().unwrap()]));
    let assert_told = |said: &str| {
        for (other, (trick, reason)) in others.iter().zip(reasons) {
            let start = format!("process {} gets no async callers", other.id());
            let mut lines = said.lines().filter(|line| line.contains(&start));
            assert!(
                lines.next().is_some_and(|it| it.contains(reason)),
                "{trick}: {said}"
            );
            assert_eq!(lines.next(), None);
        }
    };
    let mut app = App::start();
    let recorder = Record::new()
        .args(pids(&app, &others))
        .args(["--mode", "wall"])
        .start();
    app.work(ROUNDS);
    let recording = recorder.interrupt();
    assert_told(&recording.stderr);
    assert_right(&recording);

    let mut events = Command::new(agent());
    events.args("record --events-only -d 0.2s -o".split(' '));
    events
        .arg(folder.path().join("a.awaitscope"))
        .args(pids(&app, &others));
    assert_told(&String::from_utf8_lossy(&events.output().unwrap().stderr));

    const LEASES: u64 = 136;
    let impostor = File::open(folder.path().join("memfd:awaitscope")).unwrap();
    assert_eq!(
        [
            word(&impostor, LEASES),
            word(&ring_of(others[0].id()), LEASES)
        ],
        [0, 0]
    );
}

/// The kernel would let the agent wait for 45 s, and then take the app's lease on the file away.
#[test]
fn a_lease_on_the_file_does_not_hold_the_agent_up() {
    let other = hostile(&["leased"]);
    let listed = run("tasks", other.id());
    let said = String::from_utf8_lossy(&listed.stderr);
    assert!(said.contains("its ring cannot be opened"), "{said}");
}

#[test]
fn a_newer_ring_gives_physical_stacks_and_a_message() {
    let newer = hostile(&["newer"]);
    let recording = Record::new().for_cpu_time(newer.id(), 0.1);
    assert!(recording.status.success() && recording.stderr.contains(NEWER));
    const PHYSICAL: [&str; 3] = ["main", "trampoline", "in_hostile"];
    assert!(recording.count(|it| it.has_in_order(&PHYSICAL)) > 0);
    assert_eq!(recording.stat("joined") + recording.stat("context_lost"), 0);

    let setup = DaemonSetup::of(newer.id());
    let daemon = setup.start();
    daemon.wait_for(NEWER, 1);
    wait_for_cpu_time(newer.id(), 0.02);
    daemon.wait_for_samples("", &PHYSICAL, 5);

    let listed = run("tasks", newer.id());
    assert!(!listed.status.success() && String::from_utf8_lossy(&listed.stderr).contains(NEWER));
    let diagnosis = Diagnosis::of(newer.id());
    diagnosis.assert("ring", "warning", &["format 2", "upgrade awaitscope"]);
    assert!(diagnosis.can_record);
    assert_eq!(word(&ring_of(newer.id()), 64), 0);
}
