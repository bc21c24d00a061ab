//! An agent of any kind that can be stopped or killed at any moment, and what it leaves behind.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use awaitscope_tests::{agent, eventually, program};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Cpu,
    Wall,
    Events,
    Daemon,
    WallDaemon,
    Tasks,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Cpu,
        Self::Wall,
        Self::Events,
        Self::Daemon,
        Self::WallDaemon,
        Self::Tasks,
    ];

    fn words(self) -> &'static str {
        match self {
            Self::Cpu => "record -F 997 -o a.folded --stats stats.json",
            Self::Wall => {
                "record -F 997 --mode wall -o a.folded -o a.awaitscope --stats stats.json"
            }
            Self::Events => "record --events-only -o a.awaitscope --stats stats.json",
            Self::Daemon => "daemon --config /dev/null",
            Self::WallDaemon => "daemon --config /dev/null --mode wall",
            Self::Tasks => "tasks",
        }
    }

    /// Only one such agent can have a ring.
    pub fn needs_lanes(self) -> bool {
        matches!(self, Self::Wall | Self::Events | Self::WallDaemon)
    }
}

/// A kind of BPF object as `fdinfo` names it, and the command that opens one by its id.
const OBJECTS: [(&str, libc::c_long); 3] = [("prog_id:", 13), ("map_id:", 14), ("link_id:", 30)];

/// One of those, and an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BpfObject(pub usize, u32);

impl BpfObject {
    pub fn exists(self) -> bool {
        let request = [self.1, 0, 0];
        // SAFETY: the request has the layout of these commands.
        let result = unsafe { libc::syscall(libc::SYS_bpf, OBJECTS[self.0].1, &request, 12_usize) };
        if result < 0 {
            let error = std::io::Error::last_os_error().raw_os_error();
            return error != Some(libc::ENOENT);
        }
        // SAFETY: the descriptor is new.
        drop(unsafe { OwnedFd::from_raw_fd(result as i32) });
        true
    }
}

/// It is killed if this is dropped. All that it may write to lies in its folder.
pub struct Agent {
    pub child: Child,
    pub kind: Kind,
    folder: TempDir,
}

impl Agent {
    /// Without a `pid`, it starts the app itself.
    pub fn start(kind: Kind, pid: Option<u32>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(agent());
        command.args(kind.words().split(' '));
        match pid {
            Some(pid) => command.args(["--pid", &pid.to_string()]),
            None => command.arg("--").arg(program("scenes")).arg("checked"),
        };
        for variable in ["TMPDIR", "AWAITSCOPE_CACHE_DIR", "STATE_DIRECTORY", "HOME"] {
            command.env(variable, folder.path());
        }
        command.env("AWAITSCOPE_HTTP_LISTEN", "127.0.0.1:0");
        command.env_remove("DEBUGINFOD_URLS").current_dir(&folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::create(folder.path().join("said")).unwrap());
        Self {
            child: command.spawn().unwrap(),
            kind,
            folder,
        }
    }

    pub fn at_work(kind: Kind, pid: u32) -> Self {
        let mut agent = Self::start(kind, Some(pid));
        agent.wait_until_at_work();
        agent
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn said(&self) -> String {
        fs::read_to_string(self.path("said")).unwrap()
    }

    pub fn wait_until_at_work(&mut self) {
        eventually("an agent at work", || {
            let (has_ended, said) = (self.has_ended(), self.said());
            assert!(!has_ended || self.kind == Kind::Tasks, "{said}");
            (has_ended || said.contains("Recording ") || said.contains("Profiling ")).then_some(())
        });
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Returns once it stands still.
    pub fn stop(&mut self) {
        self.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", self.child.id());
        while !self.has_ended() && !fs::read_to_string(&stat).unwrap().contains(") T ") {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    /// Ends it as a user would.
    #[track_caller]
    pub fn finish(&mut self) {
        if self.kind != Kind::Tasks {
            self.signal(Signal::TERM);
        }
        self.signal(Signal::CONT);
        assert!(self.child.wait().unwrap().success(), "{}", self.said());
    }

    pub fn bpf_objects(&mut self) -> BTreeSet<BpfObject> {
        let folder = format!("/proc/{}/fdinfo", self.child.id());
        let files = (!self.has_ended())
            .then(|| fs::read_dir(folder).ok())
            .flatten();
        let files = files.into_iter().flatten().flatten();
        let text = String::from_iter(files.filter_map(|it| fs::read_to_string(it.path()).ok()));
        let object = |line: &str| {
            let (name, id) = line.split_once('\t')?;
            let kind = OBJECTS.iter().position(|it| it.0 == name)?;
            Some(BpfObject(kind, id.parse().ok()?))
        };
        text.lines().filter_map(object).collect()
    }

    /// What it has left, but for what is meant to outlive it: whole outputs, whole entries of its
    /// caches, and captures, which are good up to their last block.
    pub fn litter(&self) -> Vec<PathBuf> {
        let is_meant = |path: &PathBuf| {
            let name = path.file_name().unwrap().to_str().unwrap();
            let bytes = fs::read(path).unwrap();
            match name {
                "said" => true,
                "stats.json" => serde_json::from_slice::<serde_json::Value>(&bytes).is_ok(),
                "a.folded" => {
                    self.said().contains("Recording ") && bytes.last().is_none_or(|&it| it == b'\n')
                }
                _ if name.ends_with(".awaitscope") => bytes.starts_with(b"AWSCAPTR"),
                _ => {
                    ["unwind", "sections"]
                        .iter()
                        .any(|cache| path.parent().unwrap().ends_with(cache))
                        && !name.starts_with('.')
                        && !bytes.is_empty()
                }
            }
        };
        let mut files = files_in(self.folder.path());
        files.retain(|path| !is_meant(path));
        files
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => vec![path],
    };
    paths.flat_map(within).collect()
}
