//! One run of `awaitscope daemon`, and requests to it.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Stack, agent, eventually};

/// A daemon's folder and command line. Its file of settings is `daemon.toml` there, and its history
/// `history`. It listens on a free port of loopback, unless a flag says otherwise.
pub struct DaemonSetup {
    folder: TempDir,
    wrapper: Vec<OsString>,
    arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
}

impl DaemonSetup {
    /// `settings` must choose targets, unless the daemon has a PID namespace of its own.
    pub fn new(settings: &str) -> Self {
        let setup = Self {
            folder: tempfile::tempdir().unwrap(),
            wrapper: Vec::new(),
            arguments: Vec::new(),
            variables: Vec::new(),
        };
        setup.write("daemon.toml", settings);
        setup
    }

    /// Samples `pid` at 499 Hz.
    pub fn of(pid: u32) -> Self {
        Self::new("frequency = 499\n").args(["--pid", &pid.to_string()])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        (self.arguments).extend(arguments.into_iter().map(|it| it.as_ref().into()));
        self
    }

    /// Starts it through a command that execs it.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        (self.wrapper).extend(wrapper.into_iter().map(|it| it.as_ref().into()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// A file of its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes one.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Its whole command line.
    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(Path::new).chain([agent()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["daemon", "--config", "daemon.toml"]);
        command.args(&self.arguments).current_dir(&self.folder);
        command.env("AWAITSCOPE_HTTP_LISTEN", "127.0.0.1:0");
        command.env("STATE_DIRECTORY", self.folder.path());
        command
            .env_remove("DEBUGINFOD_URLS")
            .env_remove("NOTIFY_SOCKET");
        command.envs(self.variables.clone()).stdin(Stdio::null());
        command
    }

    /// Returns once it profiles.
    pub fn start(&self) -> Daemon {
        self.start_and_pass_on(|line| println!("daemon: {line}"))
    }

    /// The same without printing what it says, which a failing test wants to show.
    pub fn start_quietly(&self) -> Daemon {
        self.start_and_pass_on(|_| {})
    }

    fn start_and_pass_on(&self, pass_on: fn(&str)) -> Daemon {
        let mut child = self.command().stderr(Stdio::piped()).spawn().unwrap();
        let (messages, said) = (
            BufReader::new(child.stderr.take().unwrap()),
            Arc::<Mutex<String>>::default(),
        );
        let heard = Arc::clone(&said);
        let listener = std::thread::spawn(move || {
            for line in messages.lines().map_while(Result::ok) {
                pass_on(&line);
                *heard.lock().unwrap() += &(line + "\n");
            }
        });
        let daemon = Daemon {
            child,
            said,
            listener: Some(listener),
            token: None,
        };
        daemon.wait_for("Profiling ", 1);
        daemon
    }
}

/// One that runs. It is killed if this is dropped.
pub struct Daemon {
    child: Child,
    said: Arc<Mutex<String>>,
    listener: Option<JoinHandle<()>>,
    /// Sent with each request.
    pub token: Option<String>,
}

impl Daemon {
    /// Its PID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All its messages so far.
    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    /// Waits until it has said `text` this many times.
    #[track_caller]
    pub fn wait_for(&self, text: &str, times: usize) {
        eventually(text, || {
            let has_ended = self.listener.as_ref().is_none_or(JoinHandle::is_finished);
            let is_said = self.said().matches(text).count() >= times;
            assert!(is_said || !has_ended, "it ended without {text:?}");
            is_said.then_some(())
        });
    }

    /// Where it listens now, without a slash at the end.
    pub fn url(&self) -> String {
        let said = self.said();
        let rest = said.rsplit_once("Listening on ").unwrap().1;
        rest.lines().next().unwrap().into()
    }

    /// The same without the scheme, and on loopback.
    pub fn address(&self) -> String {
        self.url()
            .split_once("://")
            .unwrap()
            .1
            .replace("0.0.0.0", "127.0.0.1")
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGHUP. Returns whether it has taken the settings.
    pub fn reload(&self) -> bool {
        let outcomes = [
            "The settings are reloaded.",
            "The old settings stay in force.",
        ];
        let counts = || outcomes.map(|it| self.said().matches(it).count());
        let before = counts();
        self.signal(Signal::HUP);
        eventually("the reload", || Some(counts()).filter(|it| *it != before))[0] > before[0]
    }

    /// Sends SIGTERM, and waits for its end and its last message.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        let status = self.child.wait().unwrap();
        self.listener.take().unwrap().join().unwrap();
        status
    }

    /// Sends a request as it is, without waiting for the answer.
    pub fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Asks for `path` with these header lines. It adds Host unless they have it.
    pub fn ask(&self, path: &str, headers: &[&str]) -> TcpStream {
        let has_host = headers.iter().any(|it| it.starts_with("Host:"));
        let host = (!has_host).then(|| format!("Host: {}", self.address()));
        let token = self
            .token
            .iter()
            .map(|it| format!("Authorization: Bearer {it}"));
        let lines = headers
            .iter()
            .map(|it| it.to_string())
            .chain(host)
            .chain(token);
        let lines = String::from_iter(lines.map(|it| it + "\r\n"));
        self.send(&format!("GET {path} HTTP/1.1\r\n{lines}\r\n"))
    }

    /// Whatever it answers.
    pub fn get(&self, path: &str) -> Answer {
        Answer::read(self.ask(path, &[]))
    }

    /// The answer must be a success.
    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer.body
    }

    /// The same for `path` below `/api/v1/`.
    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        serde_json::from_slice(&self.bytes(&format!("/api/v1/{path}"))).unwrap()
    }

    /// The profile that `query` selects, which is the last minute unless it has times.
    #[track_caller]
    pub fn stacks(&self, query: &str) -> Vec<Stack> {
        let folded = self.bytes(&format!("/api/v1/profile?format=folded&{query}"));
        Stack::parse_all(&String::from_utf8(folded).unwrap())
    }

    /// The weight of its stacks that have `frames` in this order.
    #[track_caller]
    pub fn count(&self, query: &str, frames: &[&str]) -> u64 {
        let stacks = self.stacks(query).into_iter();
        stacks
            .filter(|it| it.has_in_order(frames))
            .map(|it| it.count)
            .sum()
    }

    /// Waits until that is at least `least`.
    #[track_caller]
    pub fn wait_for_samples(&self, query: &str, frames: &[&str], least: u64) {
        eventually(&format!("{least} of {frames:?} in {query:?}"), || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            (self.count(query, frames) >= least).then_some(())
        });
    }

    /// The entry of `/api/v1/targets` for `pid`.
    pub fn target(&self, pid: u32) -> Option<Value> {
        let targets = self.api("targets");
        let mut targets = targets["targets"].as_array().unwrap().iter();
        targets.find(|it| it["pid"] == pid).cloned()
    }

    /// The sum of the series that start with `name`, which may have the first of its labels.
    pub fn metric(&self, name: &str) -> f64 {
        self.metrics(&[name])
    }

    /// The same for several, in one scrape.
    pub fn metrics(&self, names: &[&str]) -> f64 {
        let text = String::from_utf8(self.bytes("/metrics")).unwrap();
        let series = text
            .lines()
            .filter_map(|line| names.iter().find_map(|name| line.strip_prefix(name)));
        let series = series.filter(|rest| rest.starts_with([' ', '{', '}', ',']));
        series
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a request got.
pub struct Answer {
    /// 0 if the connection was closed without one.
    pub status: u16,
    /// The status line and the headers, in lower case.
    pub head: String,
    /// As it was sent.
    pub body: Vec<u8>,
}

impl Answer {
    /// Asks a daemon that something else has started, such as systemd.
    pub fn of(address: &str, path: &str, token: Option<&str>) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        let token = token.map_or(String::new(), |it| {
            format!("Authorization: Bearer {it}\r\n")
        });
        let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n{token}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        Self::read(stream)
    }

    /// The daemon closes each connection after its answer.
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A request that it has not read to the end makes the close a reset.
        let _ = stream.read_to_end(&mut bytes);
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n");
        let body = bytes.split_off(end.map_or(bytes.len(), |it| it + 4));
        let head = String::from_utf8(bytes).unwrap().to_lowercase();
        let status = head.split(' ').nth(1).map_or(0, |it| it.parse().unwrap());
        Self { status, head, body }
    }

    /// The body.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}
