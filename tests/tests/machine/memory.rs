//! A limit on memory in version 2 of cgroups. The suite `faults` has the host's version.

use std::process::Command;

use awaitscope_tests::{MemoryCap, Record, Target, fixture, output};

#[test]
fn a_limit_of_128_megabytes_is_found_and_kept_to() {
    super::assert_in_guest();
    output(Command::new("mount").args(["-t", "cgroup2", "none", "/sys/fs/cgroup"]));
    let hand_on = |change| std::fs::write("/sys/fs/cgroup/cgroup.subtree_control", change);
    hand_on("+memory").unwrap();
    let cap = MemoryCap::of(128);
    let mut app = Target::start(&mut Command::new(fixture("scatter")));
    assert_eq!(app.read_line(), "ready");
    let record = Record::new().under(cap.words()).args(["-F", "99"]);
    let recording = record.for_cpu_time(app.id(), 1.5);
    assert!(recording.status.success() && cap.kills() == 0);
    assert!(recording.stat("too_many_stacks") > 0);
    drop(cap);
    hand_on("-memory").unwrap();
    output(Command::new("umount").arg("/sys/fs/cgroup"));
}
