//! The page, in a real browser. This records; the scripts in `tests/web/page` look, click and judge.

use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_tests::{
    Record, Target, agent, child_of, fixture, program, wait_for_cpu_time, workspace,
};
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn record(&self, outputs: &[&str]) -> Record {
        let output = |record: Record, name: &&str| record.args([Path::new("-o"), &self.file(name)]);
        outputs.iter().fold(Record::new(), output)
    }

    #[track_caller]
    fn run(&self, command: &mut Command) {
        let done = command.current_dir(&self.0).output().unwrap();
        let [said, complained] = [&done.stdout, &done.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(done.status.success(), "{command:?}: {said}{complained}");
    }

    #[track_caller]
    fn report(&self, words: &str) {
        self.run(Command::new(agent()).arg("report").args(words.split(' ')));
    }

    #[track_caller]
    fn judge(&self, script: &str) {
        let web = workspace().join("tests/web");
        let is_installed = web.join("node_modules/playwright-core").exists();
        assert!(is_installed, "run cargo xtask test, or npm ci in tests/web");
        self.run(Command::new("node").arg(web.join("page").join(script)));
    }
}

#[test]
fn each_control_shows_of_the_service_what_the_folded_stacks_have() {
    let folder = Folder::new();
    {
        let mut shop = Target::start(&mut Command::new(program("shop")));
        let _load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
        wait_for_cpu_time(shop.id(), 0.3);
        let record = folder.record(&["shop.html", "shop.awaitscope"]);
        let recording = record.args(["--mode", "wall"]).for_cpu_time(shop.id(), 1.5);
        assert!(recording.status.success());
    }
    folder.report("shop.awaitscope --mode wall -o wall.folded");
    folder.report("shop.awaitscope --mode wait -o wait.folded");
    folder.report("shop.awaitscope --mode cpu -o cpu.folded");
    folder.report("shop.awaitscope --mode cpu --stacks physical -o physical.folded");
    folder.report("shop.awaitscope --mode cpu --stacks physical --lines -o physical.html");
    std::fs::copy(
        workspace().join("example/src/bin/shop.rs"),
        folder.file("shop.rs"),
    )
    .unwrap();
    folder.judge("service.js");
}

#[test]
fn time_and_threads_can_be_chosen_and_two_recordings_compared() {
    let folder = Folder::new();
    let acts = fixture("acts");
    for (name, times) in [("old", ["400", "200", "60"]), ("new", ["100", "300", "0"])] {
        let outputs = ["html", "folded", "awaitscope"].map(|format| format!("{name}.{format}"));
        let record = folder.record(&outputs.each_ref().map(String::as_str));
        let command = [acts.to_str().unwrap()].into_iter().chain(times);
        assert!(record.command(command).status.success());
    }
    folder.report("--diff old.awaitscope new.awaitscope -o diff.html");
    folder.judge("acts.js");
}

#[test]
fn names_stay_text_and_a_page_without_stacks_says_why() {
    const PROGRAM: &str = "<img src=x onerror=alert(1)>";
    const FUNCTION: &str = "</script><img src=x onerror=alert(2)><!--\u{1b}{{policy}}";
    let folder = Folder::new();
    std::fs::copy(fixture("tiny-jit"), folder.file(PROGRAM)).unwrap();
    // The folder is its /tmp, where the perf map goes.
    let script = "mount --bind \"$0\" /tmp && exec \"/tmp/$1\" silent";
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--pid", "--kill-child", "sh", "-c", script]);
    let mut jit = Target::start(unshare.arg(folder.0.path()).arg(PROGRAM));
    let line = format!("{} 40 {FUNCTION}\n", jit.read_line());
    std::fs::write(folder.file("perf-1.map"), line).unwrap();

    let pid = child_of(jit.id());
    let idle = folder.record(&["idle.html"]).pid(pid).start().interrupt();
    assert_eq!(idle.stat("samples"), 0);
    let recorder = folder.record(&["names.html"]).pid(pid).start();
    jit.nudge();
    assert!(recorder.finish().status.success());
    folder.judge("names.js");
}
