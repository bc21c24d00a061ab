//! Unwind tables are kept from run to run, and nothing in the cache can spoil a stack.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use awaitscope_tests::{Record, Target, fixture, is_rare, wait_for_cpu_time};

/// Records `program` with these `variables` alone to name a cache, and checks its stacks.
fn record(program: &str, variables: &[(&str, &Path)]) {
    let mut target = Target::start(&mut Command::new(fixture(program)));
    assert_eq!(target.read_line(), "ready");
    let recorder = Record::new().pid(target.id()).start_with(|agent| {
        agent.env_clear().envs(variables.iter().copied());
    });
    wait_for_cpu_time(target.id(), 0.1);
    let recording = recorder.interrupt();
    let wrong = recording.count(|stack| !stack.has_in_order(&["_start", "main", "outer", "inner"]));
    let samples = recording.stat("samples");
    assert!(samples > 20 && is_rare(wrong, samples));
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn an_entry_serves_only_the_binary_that_it_was_made_from() {
    let home = tempfile::tempdir().unwrap();
    let record = |program| record(program, &[("HOME", home.path())]);
    let folder = home.path().join(".cache/awaitscope/unwind");
    record("bulky-1");
    let [entry] = entries(&folder).try_into().unwrap();
    let name = entry.file_name().unwrap().to_str().unwrap();
    assert!(name.starts_with("0123456789abcdef-"), "{name}");
    let (first, content) = (entry.metadata().unwrap(), fs::read(&entry).unwrap());
    assert_eq!(first.mode() & 0o777, 0o600);

    File::open(&entry)
        .unwrap()
        .set_modified(UNIX_EPOCH)
        .unwrap();
    record("bulky-1");
    let second = entry.metadata().unwrap();
    assert!(second.ino() == first.ino() && second.mtime() > 0);

    // It has the same build id, and other frames at the same addresses.
    record("bulky-2");
    assert_eq!(entries(&folder).len(), 2);

    fs::write(&entry, &content[..content.len() / 2]).unwrap();
    let old = File::create(folder.join("old")).unwrap();
    old.set_len(128 << 20).unwrap();
    old.set_modified(UNIX_EPOCH).unwrap();
    record("bulky-1");
    assert!(fs::read(&entry).unwrap() == content);
    assert_eq!(entries(&folder).len(), 2);
}

#[test]
fn a_recording_does_without_a_cache_that_it_cannot_have_to_itself() {
    let place = tempfile::tempdir().unwrap();
    let (place, chosen) = (place.path(), "AWAITSCOPE_CACHE_DIR");
    record("bulky-1", &[("HOME", place), (chosen, Path::new(""))]);
    record(
        "bulky-1",
        &[("HOME", place), (chosen, Path::new("/dev/null/a"))],
    );
    std::os::unix::fs::chown(place, Some(65534), None).unwrap();
    record("bulky-1", &[("HOME", place)]);
    assert!(entries(place).is_empty());

    let shared = place.join("unwind");
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, Permissions::from_mode(0o777)).unwrap();
    record("bulky-1", &[(chosen, place)]);
    assert!(entries(&shared).is_empty());
}
