//! One run of `awaitscope doctor`.

use std::process::Command;

use serde_json::Value;

use crate::agent;

/// What `--json` printed.
pub struct Diagnosis {
    /// The whole of it.
    pub report: Value,
    /// The exit status was 0.
    pub can_record: bool,
}

impl Diagnosis {
    /// Of process `pid`.
    pub fn of(pid: u32) -> Self {
        Self::run(&[], &["-p", &pid.to_string()])
    }

    /// Runs `wrapper awaitscope doctor --json arguments`.
    pub fn run(wrapper: &[&str], arguments: &[&str]) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).arg(agent());
        let run = command.args(["doctor", "--json"]).args(arguments);
        let run = run.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&run.stderr), "");
        let report: Value = serde_json::from_slice(&run.stdout).unwrap();
        let can_record = report["can_record"].as_bool().unwrap();
        assert_eq!(run.status.code(), Some((!can_record).into()));
        Self { report, can_record }
    }

    /// All checks, in their order.
    pub fn checks(&self) -> impl Iterator<Item = &Value> {
        let sections = self.report["sections"].as_array().unwrap().iter();
        sections.flat_map(|section| section["checks"].as_array().unwrap())
    }

    /// The first check of this name, as `status: detail; remedy`. The program comes before its libraries.
    #[track_caller]
    pub fn line(&self, name: &str) -> String {
        let check = self.checks().find(|check| check["name"] == name);
        let check = check.unwrap_or_else(|| panic!("no {name} in {:#}", self.report));
        let text = |field: &str| check[field].as_str().unwrap_or_default();
        format!("{}: {}; {}", text("status"), text("detail"), text("remedy"))
    }

    /// Asserts the status of a check, and words in its detail or remedy.
    #[track_caller]
    pub fn assert(&self, name: &str, status: &str, words: &[&str]) {
        let line = self.line(name);
        let has_words = words.iter().all(|words| line.contains(words));
        assert!(line.starts_with(status) && has_words, "{name} is {line}");
    }
}
