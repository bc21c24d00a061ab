//! `awaitscope top`, in tmux.

use std::process::Command;

use awaitscope_tests::{Shop, Target, agent, eventually, program};
use tempfile::TempDir;

/// A tmux server of the test's own, with one pane.
struct Terminal(TempDir);

impl Terminal {
    /// After `command` the pane shows its status, and whether the terminal echoes again.
    fn run(command: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let script =
            format!("{command}; echo \"status $?\"; stty -a | grep -o ' .\\?echo '; read line");
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "150",
            "-y",
            "40",
            "sh",
            "-c",
            &script,
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        tmux.env("LC_ALL", "C.UTF-8");
        tmux
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let output = self
            .command()
            .args(arguments)
            .output()
            .expect("tmux; run cargo xtask test");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    #[track_caller]
    fn shows(&self, what: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut last = String::new();
        eventually(what, || {
            std::thread::sleep(std::time::Duration::from_millis(40));
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.lines().next() != last.lines().next() {
                println!("{}", screen.trim_end());
            }
            last.clone_from(&screen);
            is_wanted(&screen).then_some(screen)
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

fn first_row(screen: &str) -> &str {
    screen.lines().nth(4).unwrap_or_default()
}

#[test]
fn the_hottest_stack_is_first_and_keys_show_its_callers() {
    let shop = Shop::start(&program("shop"));
    let terminal = Terminal::run(&format!(
        "'{}' top -F 499 -p {}",
        agent().display(),
        shop.service.id()
    ));
    let route = "shop::hash_cart ← shop::price ← shop::quote ← shop::checkout";
    let screen = terminal.shows("both routes", |it| {
        first_row(it).contains(route) && it.contains("shop::search")
    });
    assert!(screen.contains("logical stacks of the last 3 s") && !screen.contains("called by"));

    terminal.press("p");
    terminal.press("Enter");
    let screen = terminal.shows("callers", |it| it.contains("spawned by shop::quote"));
    println!("{screen}");
    assert!(screen.starts_with("PAUSED") && screen.contains("called by shop::checkout  shop.rs:"));
    terminal.press("Enter");
    terminal.shows("no callers", |it| !it.contains("called by"));

    terminal.press("s");
    let screen = terminal.shows("physical stacks", |it| {
        it.contains("physical stacks") && it.contains("hash_cart")
    });
    assert!(!first_row(&screen).contains("shop::checkout"));
    terminal.tmux(&["resize-window", "-x", "20", "-y", "3"]);
    terminal.press("a");
    terminal.press("End");
    terminal.tmux(&["resize-window", "-x", "150", "-y", "40"]);
    terminal.shows("all callers", |it| it.contains("called by"));

    terminal.press("q");
    let screen = terminal.shows("the end", |it| it.contains("echo"));
    assert!(
        screen.contains("status 0\n echo")
            && screen.contains("% joined")
            && !screen.contains("SHARE")
    );
}

#[test]
fn old_stacks_go_and_the_end_of_the_target_ends_it() {
    let target = Target::scene(&["long-poll"]);
    let terminal = Terminal::run(&format!(
        "'{}' top -w 0.5 -p {}",
        agent().display(),
        target.id()
    ));
    terminal.shows("the leaf", |it| first_row(it).contains("in_long_poll"));
    let pid = rustix::process::Pid::from_raw(target.id() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    terminal.shows("nothing", |it| first_row(it).contains("No samples"));
    drop(target);
    terminal.shows("the end", |it| {
        it.contains("has exited") && it.contains("status 0\n echo")
    });
}

#[test]
fn without_a_pid_it_shows_all_processes_of_its_namespace() {
    let folder = tempfile::tempdir().unwrap();
    // Its name would clear the screen.
    let scenes = folder.path().join("a\x1b[2Jb");
    std::os::unix::fs::symlink(program("scenes"), &scenes).unwrap();
    let (scenes, agent) = (scenes.display(), agent().display());
    let script =
        format!("(sleep 1; sleep 600 | \"{scenes}\" long-poll >/dev/null) & \"{agent}\" top");
    let terminal = Terminal::run(&format!(
        "unshare --pid --fork --mount-proc --kill-child sh -c '{script}'"
    ));
    let screen = terminal.shows("the new process", |it| {
        first_row(it).contains("in_long_poll")
    });
    assert!(screen.contains("of all processes") && first_row(&screen).contains("a\u{fffd}[2Jb"));
    terminal.press("C-c");
    terminal.shows("the end", |it| it.contains("status 0\n echo"));
}

#[test]
fn without_a_terminal_it_says_what_to_run() {
    let output = Command::new(agent())
        .args(["top", "-p", &std::process::id().to_string()])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && said.contains("use awaitscope record"),
        "{said}"
    );
}
