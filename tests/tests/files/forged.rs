//! A build id can be copied. Whoever does that changes the names of their own process alone.

use awaitscope_tests::Record;

use crate::workshop::{AS_USER, Workshop, assert_named, record_all};

/// `true` and `fake` have one id, and the same code at the same addresses.
const BUILD: &str = "build true -Wl,--build-id=0x1234abcd; build fake -Wl,--build-id=0x1234abcd
    mkdir bin other; cp true bin/app; detach bin/app bin/app.debug
    objcopy --add-gnu-debuglink=bin/app.debug bin/app; objcopy --only-keep-debug fake other/app.debug";

/// The forger comes first each time, and both run the very same file.
#[test]
fn a_debug_file_names_only_the_processes_that_would_find_it() {
    let workshop = Workshop::new(&format!("{BUILD}; ln bin/app other"));
    let cover = |folder| {
        format!(
            "{AS_USER} unshare --map-root-user --mount sh -ec \\
             'mount --bind other/app.debug {folder}/app.debug; exec {folder}/app wait'"
        )
    };
    // The system's binaries are shared more widely than others.
    let as_system = r#"unshare --mount sh -ec 'mount --bind bin /usr/sbin; exec "$@"' sh"#;
    for pair in [
        [format!("{AS_USER} other/app wait"), "bin/app wait".into()],
        [cover("bin"), "bin/app wait".into()],
        [cover("/usr/sbin"), "/usr/sbin/app wait".into()].map(|it| format!("{as_system} {it}")),
    ] {
        let targets = pair.map(|command| workshop.start(&format!("exec {command}")));
        let recording = record_all(Record::new(), targets);
        assert_named(&recording, "true");
        assert_named(&recording, "fake");
    }
}

#[test]
fn binaries_with_one_id_share_nothing_in_memory_or_in_the_cache() {
    // Only a large section is kept unpacked.
    let workshop = Workshop::new(
        r#"seq 4000 | sed 's/.*/int a_variable_that_takes_up_room_&;/' >large.c
         for case in true fake; do build $case large.c -gz -Wl,--build-id=0x1234abcd; done
         touch -r true fake"#,
    );
    let cache = format!("AWAITSCOPE_CACHE_DIR={}", workshop.path("cache").display());
    let record = |script| {
        Record::new()
            .under(["env", &cache])
            .command(workshop.command(script))
    };
    let entries = || workshop.run("ls cache/sections").lines().count();
    assert_named(&record("./fake"), "fake");
    let of_one = entries();
    let both = record("./fake; ./true");
    assert_named(&both, "fake");
    assert_named(&both, "true");
    assert!(entries() > of_one);
}
