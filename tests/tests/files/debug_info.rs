//! Debug info on this machine.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, agent};

use crate::workshop::{PERF_RECORD, Workshop, assert_named, assert_unnamed, only_line};

#[test]
fn each_form_names_inlined_calls() {
    let workshop = Workshop::new(
        "build zlib -gz; build zstd; objcopy --compress-debug-sections=zstd zstd
         build dwo4 -gdwarf-4 -gsplit-dwarf; build dwo5 -gsplit-dwarf
         build dwp -gdwarf-4 -gsplit-dwarf; dwp -e dwp; rm dwp-named.dwo
         build dwz; cp dwz twin; dwz -m shared -r dwz twin
         build sup; cp sup twin; dwz --dwarf-5 -m standard -r sup twin
         build tree; detach tree one/.build-id/$(id_of tree | sed 's|..|&/|').debug
         build flat; mkdir two; cp flat two/renamed; strip flat
         build mini; detach mini symbols; strip -g symbols; xz symbols
         objcopy --add-section .gnu_debugdata=symbols.xz mini",
    );
    let cases = [
        "zlib", "zstd", "dwo4", "dwo5", "dwp", "dwz", "sup", "tree", "flat",
    ];
    let recording = Record::new()
        .args(["--debug-dir".into(), workshop.path("one")])
        .args(["--debug-dir".into(), workshop.path("two")])
        .command(workshop.command(&format!("./mini; ./{}", cases.join("; ./"))));
    for case in cases {
        assert_named(&recording, case);
    }
    let is_whole = |stack: &Stack| stack.has_in_order(&["_start", "main"]);
    recording
        .score("mini_outer", is_whole)
        .assert_good("mini", 30);
    assert!(!recording.stderr.contains("warning"));
}

#[test]
fn what_is_missing_or_of_another_build_is_told_once() {
    let workshop = Workshop::new(
        "build stale -O1; detach stale stale.debug; build stale; strip stale
         objcopy --add-gnu-debuglink=stale.debug stale
         build split -gsplit-dwarf; rm *.dwo
         build dwz; cp dwz twin; dwz -m shared dwz twin; rm shared",
    );
    let recording = Record::new().command(workshop.command("./stale; ./stale; ./split; ./dwz"));
    assert_unnamed(&recording, "stale");
    for case in ["split_outer", "dwz_outer"] {
        let is_whole = |stack: &Stack| stack.has("main") && stack.within("dwz+").is_empty();
        recording.score(case, is_whole).assert_good(case, 30);
    }
    for problem in [
        "stale.debug is of another build",
        "named.dwo is missing",
        "shared is missing",
    ] {
        assert!(only_line(&recording, problem).contains("--debug-dir"));
    }
    let advice = only_line(&recording, "frames without names");
    assert!(advice.contains(&format!("in {}", workshop.path("stale").display())));
}

#[test]
fn the_files_of_a_mount_namespace_are_found_inside_it() {
    let workshop = Workshop::new(
        "build linked -shared -fPIC; detach linked .debug/linked.debug
         objcopy --add-gnu-debuglink=.debug/linked.debug linked
         build loose -shared -fPIC -gsplit-dwarf
         build packed -gdwarf-4 -gsplit-dwarf -DTHEN=loose_outer -Wl,--no-as-needed ./loose
         dwp -e packed; rm packed-named.dwo
         build first -DTHEN=linked_outer -Wl,--no-as-needed ./linked
         cp first twin; dwz -m shared -M $PWD/inside/shared first twin
         tar -cf files.tar --remove-files * .debug; mkdir inside",
    );
    let inside = "mount -t tmpfs none inside; cd inside; tar -xf ../files.tar; exec $0 wait";
    let start = |program| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-ec", inside, program]);
        let mut target = Target::start(unshare.current_dir(workshop.path("")));
        target.read_line();
        target
    };
    let mut targets = ["./packed", "./first"].map(start);
    assert_eq!(workshop.run("ls -A inside"), "");
    let recorder = Record::new()
        .pid(targets[0].id())
        .pid(targets[1].id())
        .start();
    targets.iter_mut().for_each(Target::nudge);
    let recording = recorder.finish();
    for case in ["packed", "loose", "first", "linked"] {
        assert_named(&recording, case);
    }
}

#[test]
fn report_finds_a_binary_that_is_only_in_a_debug_dir() {
    let workshop = Workshop::new(&format!(
        "build app -O0; mkdir kept data; cp app kept/renamed; strip app
         {PERF_RECORD} -o data/perf.data ./app; rm app",
    ));
    let report = |flags: &[&str]| {
        let mut command = Command::new(agent());
        command.args([
            "report",
            "data/perf.data",
            "-o",
            "a.folded",
            "--stats",
            "a.json",
        ]);
        command.args(flags).env_remove("DEBUGINFOD_URLS");
        let run = command.current_dir(workshop.path("")).output().unwrap();
        let (folded, stats) = (workshop.path("a.folded"), workshop.path("a.json"));
        Recording::read(
            &folded,
            &stats,
            run.status,
            String::from_utf8(run.stderr).unwrap(),
        )
    };
    assert_unnamed(&report(&[]), "app");
    let named = report(&["--debug-dir", "kept"]);
    assert!(named.count(|stack| stack.has_in_order(&["app_outer", "app_inlined", "burn"])) >= 30);
}

#[test]
fn a_debug_dir_that_is_no_folder_is_refused_before_the_command_runs() {
    let workshop = Workshop::new("");
    for (path, cause) in [("nowhere", "no such file"), ("named.c", "not a directory")] {
        let mut record = Command::new(agent());
        record.args(["record", "--debug-dir", path, "--", "touch", "ran"]);
        let run = record.current_dir(workshop.path("")).output().unwrap();
        let said = String::from_utf8(run.stderr).unwrap();
        assert!(
            said.contains(&format!("--debug-dir {path}: {cause}")),
            "{said}"
        );
        assert_eq!((run.status.code(), said.lines().count()), (Some(1), 1));
        assert_eq!(workshop.run("ls"), "burn.h\nnamed.c");
    }
}
