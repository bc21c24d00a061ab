//! The scene `checked`: a tokio service under load that checks its own results.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use awaitscope_tests::{Recording, Stack, eventually, program};

const MODULE: &str = "scenes::checked::";

/// It ends with its input, when this is dropped.
pub struct App {
    pub pid: u32,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Unless another process has started it.
    child: Option<Child>,
}

/// What the app says of itself.
#[derive(Debug)]
pub struct Status {
    pub rounds: u64,
    /// `None` if it has no ring.
    pub control: Option<u64>,
    pub is_relayed: bool,
}

pub fn command(wrapper: &[&str], scene: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(program("scenes")).arg(scene);
    command
}

impl App {
    pub fn start() -> Self {
        Self::of(&mut command(&[], "checked"))
    }

    pub fn of(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap();
        let mut app = Self::behind(&mut child).unwrap_or_else(|| panic!("{command:?} has ended"));
        app.child = Some(child);
        app
    }

    /// The one that has inherited the pipes of `child`, if that has started it.
    pub fn behind(child: &mut Child) -> Option<Self> {
        let (input, mut output) = (child.stdin.take()?, BufReader::new(child.stdout.take()?));
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        Some(Self {
            pid: line.trim().strip_prefix("ready ")?.parse().unwrap(),
            input,
            output,
            child: None,
        })
    }

    #[track_caller]
    pub fn status(&mut self) -> Status {
        let mut line = String::new();
        writeln!(self.input).expect("the app has ended");
        self.output.read_line(&mut line).unwrap();
        let [rounds, control, is_relayed] = Vec::from_iter(line.split_whitespace())[..] else {
            panic!("the app has ended, or has had a wrong result");
        };
        Status {
            rounds: rounds.parse().unwrap(),
            control: control.parse().ok(),
            is_relayed: is_relayed == "true",
        }
    }

    /// Returns once it has done so many more.
    #[track_caller]
    pub fn work(&mut self, rounds: u64) -> Status {
        let goal = self.status().rounds + rounds;
        eventually("the app's next rounds", || {
            Some(self.status()).filter(|it| it.rounds >= goal)
        })
    }
}

impl Drop for App {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Whether a stack of the app has something of one side under the other's server.
pub fn is_wrong(stack: &Stack) -> bool {
    let functions = stack.within(MODULE);
    let has = |side| functions.iter().any(|name| name.contains(side));
    has("left") && has("right")
}

/// The weight of its stacks that have `leaf` under `server`.
pub fn weight(stacks: &[Stack], server: &str, leaf: &str) -> u64 {
    let path = [server, leaf].map(|name| format!("{MODULE}{name}"));
    let path = path.each_ref().map(String::as_str);
    let found = stacks.iter().filter(|it| it.has_in_order(&path));
    found.map(|it| it.count).sum()
}

/// No stack is wrong, and the samples of both leaves have their servers. In wall mode, so have waits.
#[track_caller]
pub fn assert_right(recording: &Recording) {
    let wrong = recording.stacks.iter().find(|it| is_wrong(it));
    assert!(wrong.is_none(), "{wrong:?}");
    let has_waits = recording.stats["mode"] != "cpu";
    for side in ["left", "right"] {
        let (server, leaf) = (format!("serve_{side}"), format!("in_{side}"));
        let right = weight(&recording.stacks, &server, &leaf);
        let all = recording.count(|it| it.has(&format!("{MODULE}{leaf}")));
        assert!(
            right > 0 && right * 10 >= all * 9,
            "{leaf}: {right} of {all}"
        );
        assert!(!has_waits || weight(&recording.stacks, &server, &format!("{side}_nap")) > 0);
    }
}
