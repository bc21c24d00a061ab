//! The flags of `awaitscope daemon`. Each stands for a setting, and is checked with the others.

use std::path::PathBuf;

use clap::{Args, ValueHint};

#[derive(Debug, Args)]
pub struct Daemon {
    /// Read settings from this TOML file, and again at each SIGHUP [default: $AWAITSCOPE_CONFIG]
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Check the settings and the files that they name, and exit
    #[arg(long)]
    pub check: bool,

    /// Give any setting of the file, such as history.max_age=7d; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = assignment)]
    settings: Vec<(String, String)>,

    /// Samples per second of CPU time [default: 19]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<String>,

    /// What to measure [default: cpu]
    #[arg(long, value_parser = ["cpu", "wait", "wall"])]
    mode: Option<String>,

    /// Serve HTTP here, or nowhere with off [default: 127.0.0.1:7469]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,

    /// Ask each request for the bearer token in this file; needed for any address but loopback
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    token_file: Option<String>,

    /// Keep the history in this folder, or in memory alone with off [default: /var/lib/awaitscope/history]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    history_dir: Option<String>,

    /// Add this label to every sample; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE")]
    labels: Vec<String>,

    /// Also look for debug files and unstripped binaries in and below this folder; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dirs: Vec<String>,

    /// Run even on a kernel that can lock up when BPF reads user memory
    #[arg(long)]
    allow_unsafe_kernel: bool,

    #[command(flatten)]
    targets: Targets,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Targets (each may be repeated; without any, all processes)")]
struct Targets {
    /// This process
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<String>,

    /// Processes that run a program of this name or path
    #[arg(long = "executable", value_name = "NAME")]
    executables: Vec<String>,

    /// Processes in this cgroup or below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<String>,

    /// Processes of this systemd unit
    #[arg(long = "unit", value_name = "NAME")]
    units: Vec<String>,

    /// Processes of the container with this name, or whose id starts with this
    #[arg(long = "container", value_name = "NAME|ID")]
    containers: Vec<String>,
}

/// One value that the command line gives to a setting.
#[derive(Clone, Copy)]
pub struct Flag<'a> {
    pub key: &'a str,
    pub name: &'static str,
    pub value: &'a str,
}

impl Daemon {
    pub fn flags(&self) -> Vec<Flag<'_>> {
        let targets = &self.targets;
        let named: [(_, _, &[String]); 12] = [
            ("frequency", "--frequency", self.frequency.as_slice()),
            ("mode", "--mode", self.mode.as_slice()),
            ("http.listen", "--listen", self.listen.as_slice()),
            (
                "http.token_file",
                "--token-file",
                self.token_file.as_slice(),
            ),
            (
                "history.directory",
                "--history-dir",
                self.history_dir.as_slice(),
            ),
            ("labels", "--label", &self.labels),
            ("debug_dirs", "--debug-dir", &self.debug_dirs),
            ("targets.pids", "--pid", &targets.pids),
            ("targets.executables", "--executable", &targets.executables),
            ("targets.cgroups", "--cgroup", &targets.cgroups),
            ("targets.units", "--unit", &targets.units),
            ("targets.containers", "--container", &targets.containers),
        ];
        let mut flags = Vec::new();
        let mut add = |key, name, value| flags.push(Flag { key, name, value });
        for (key, value) in &self.settings {
            add(key.as_str(), "--set", value.as_str());
        }
        for (key, name, values) in named {
            values.iter().for_each(|value| add(key, name, value));
        }
        if self.allow_unsafe_kernel {
            add("allow_unsafe_kernel", "--allow-unsafe-kernel", "true");
        }
        flags
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = parts.ok_or("give a name, then =, then its value")?;
    Ok((name.trim().into(), value.trim().into()))
}
