//! Which processes the settings ask for, and the labels that each gets.

use std::collections::BTreeMap;
use std::path::Path;

use super::cgroup::Cgroup;
use super::containers::Names;
use crate::daemon::config::{Layers, values};
use crate::profile::Labels;

/// A capture holds 64, and the daemon adds some itself.
const MOST_LABELS: usize = 32;
const LONGEST_LABEL: usize = 256;
/// The labels that every output has for a process already.
const RESERVED: [&str; 3] = ["pid", "comm", "process"];
/// Fewer digits than Docker shows would also choose the containers that begin like a name.
const SHORTEST_ID: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    executables: Vec<String>,
    cgroups: Vec<String>,
    units: Vec<String>,
    containers: Vec<String>,
    labels: BTreeMap<String, String>,
}

/// What is known of a process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub name: String,
    /// `None` if it may not be read.
    pub executable: Option<String>,
    pub cgroup: Cgroup,
    pub names: Names,
}

impl Selection {
    pub fn read(layers: &mut Layers<'_>) -> Self {
        let cgroup = |text: &str| {
            let path = text
                .trim()
                .trim_start_matches("/sys/fs/cgroup")
                .trim_matches('/');
            values::name(text).map(|_| format!("/{path}").trim_end_matches('/').to_owned())
        };
        let labels = layers.map("labels");
        if labels.len() > MOST_LABELS {
            layers.refuse(format_args!("labels: give at most {MOST_LABELS}"));
        }
        for (name, value) in &labels {
            if !is_label_name(name) || RESERVED.contains(&&**name) || value.len() > LONGEST_LABEL {
                layers.refuse(format_args!(
                    "labels: {name:?} will not do; give a name of letters, digits and _ that starts with a letter and is none of {}, and a value of at most {LONGEST_LABEL} bytes",
                    RESERVED.join(", ")
                ));
            }
        }
        Self {
            pids: layers.list("targets.pids", values::number(1..=i32::MAX.cast_unsigned())),
            executables: layers.list("targets.executables", values::name),
            cgroups: layers.list("targets.cgroups", cgroup),
            units: layers.list("targets.units", values::name),
            containers: layers.list("targets.containers", values::name),
            labels,
        }
    }

    pub fn is_by_pid_alone(&self) -> bool {
        !self.pids.is_empty() && self.rules().all(|(_, all)| all.is_empty())
    }

    /// By anything but its PID.
    pub fn takes(&self, facts: &Facts) -> bool {
        let path = facts.executable.as_deref();
        let file = path.and_then(|it| Path::new(it).file_name()?.to_str());
        let is_program = |it: &String| [path, file, Some(&facts.name)].contains(&Some(it));
        let unit = facts.cgroup.unit();
        let is_unit = |it: &String| {
            [unit, unit.and_then(|it| it.strip_suffix(".service"))].contains(&Some(it))
        };
        let is_container = |it: &String| {
            let is_start = |id: String| it.len() >= SHORTEST_ID && id.starts_with(it);
            facts.names.container.as_ref() == Some(it)
                || facts.cgroup.container().is_some_and(is_start)
        };
        self.is_everything()
            || self.executables.iter().any(is_program)
            || self.cgroups.iter().any(|it| facts.cgroup.is_within(it))
            || self.units.iter().any(is_unit)
            || self.containers.iter().any(is_container)
    }

    /// What was found of a process goes before a label of the settings.
    pub fn labels(&self, facts: &Facts) -> Labels {
        let (cgroup, names) = (&facts.cgroup, facts.names.clone());
        let found = [
            ("unit", cgroup.unit().map(Into::into)),
            ("container", cgroup.container()),
            ("container_name", names.container),
            ("pod", names.pod),
            ("namespace", names.namespace),
            ("pod_uid", cgroup.pod_uid()),
        ];
        let mut all = self.labels.clone();
        all.extend(
            found
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?))),
        );
        let labels = all.into_iter().filter(|(_, value)| !value.is_empty());
        labels
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub fn describe(&self) -> String {
        let pids = self.pids.iter().map(|pid| format!("process {pid}"));
        let others =
            (self.rules()).flat_map(|(kind, all)| all.iter().map(move |it| format!("{kind} {it}")));
        match self.is_everything() {
            true => "all processes".into(),
            false => Vec::from_iter(pids.chain(others)).join(", "),
        }
    }

    fn is_everything(&self) -> bool {
        self.pids.is_empty() && self.rules().all(|(_, all)| all.is_empty())
    }

    fn rules(&self) -> impl Iterator<Item = (&str, &Vec<String>)> {
        let kinds = ["executable", "cgroup", "unit", "container"].into_iter();
        kinds.zip([
            &self.executables,
            &self.cgroups,
            &self.units,
            &self.containers,
        ])
    }
}

/// Every store takes these.
fn is_label_name(name: &str) -> bool {
    name.starts_with(|it: char| it.is_ascii_alphabetic())
        && name.len() <= LONGEST_LABEL
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_')
}
