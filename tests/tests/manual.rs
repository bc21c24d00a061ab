//! `--help`, the completions and the man page, in the programs that read them.

use std::process::Command;

use awaitscope_tests::agent;

const COMMANDS: [&str; 7] = [
    "record",
    "report",
    "top",
    "tasks",
    "doctor",
    "completions",
    "man",
];

/// With the agent on the PATH. It must succeed, and say nothing on standard error.
fn shell(shell: &str, script: &str) -> String {
    let path = format!(
        "{}:{}",
        agent().parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(shell);
    command
        .args(["-c", script])
        .env("PATH", path)
        .env("HOME", home.path());
    let output = command
        .env("LC_ALL", "C.UTF-8")
        .current_dir(&home)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && said.is_empty(),
        "{script}: {said}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_example_is_a_command_line_that_parses() {
    for command in COMMANDS {
        let help = shell("sh", &format!("awaitscope {command} --help"));
        let examples = help.split_once("Examples:").expect(command).1.lines();
        let examples = examples.filter_map(|line| line.split_once("awaitscope "));
        let examples = examples.filter(|(before, _)| !before.contains('#'));
        let words = Vec::from_iter(examples.map(|(_, rest)| {
            let end = [" -- ", "#", ">", "|", ")"]
                .iter()
                .filter_map(|it| rest.find(it))
                .min();
            &rest[..end.unwrap_or(rest.len())]
        }));
        assert!(!words.is_empty(), "{command}");
        for words in words {
            // What is wrong before `--help` is still an error.
            shell("sh", &format!("awaitscope {words} --help"));
        }
    }
}

#[test]
fn the_man_page_has_every_command_and_option_and_no_warning() {
    let page = shell(
        "sh",
        "awaitscope man > a.1 && MANWIDTH=400 man --warnings -E ascii -l a.1",
    );
    println!("{page}");
    for command in COMMANDS {
        assert!(page.contains(&format!("AWAITSCOPE {}", command.to_uppercase())));
        let help = shell("sh", &format!("awaitscope {command} -h"));
        let words = help.split(|it: char| !it.is_alphabetic() && it != '-');
        for option in words.filter(|it| it.starts_with("--")) {
            assert!(page.contains(option), "{command} {option}");
        }
    }
}

#[test]
fn bash_and_zsh_take_the_completions() {
    let complete = |words: &str| {
        let last = words.split(' ').count() - 1;
        shell(
            "bash",
            &format!(
                "source <(awaitscope completions bash); COMP_WORDS=({words}); COMP_CWORD={last}; \
             _awaitscope awaitscope \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[*]}}"
            ),
        )
    };
    assert_eq!(complete("awaitscope re"), "record report\n");
    assert_eq!(complete("awaitscope record --mode w"), "wait wall\n");
    assert_eq!(complete("awaitscope report --wi"), "--without-frame\n");
    let zsh = "autoload compinit; compinit -u; source <(awaitscope completions zsh); echo $_comps[awaitscope]";
    assert_eq!(shell("zsh", zsh), "_awaitscope\n");
}
