//! The names of containers and pods, from the files of their runtimes. No socket of theirs is
//! needed, and nothing inside a container has a say.

use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::cgroup::is_id;
use crate::daemon::config::read_text;

/// The kubelet has a link `POD_NAMESPACE_CONTAINER-ID.log` here for each container.
const KUBELET_LOGS: &str = "/var/log/containers";
const DOCKER: &str = "/var/lib/docker/containers";
const PODMAN: &str = "/var/lib/containers/storage/overlay-containers/containers.json";

/// A container starts before its link is made, so one without a name is looked up again.
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub container: Option<String>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
}

struct Known {
    names: Names,
    read: Instant,
    pause: Duration,
}

/// By id.
#[derive(Default)]
pub struct Containers(FxHashMap<String, Known>);

impl Containers {
    pub fn names(&mut self, id: &str) -> Names {
        if !is_id(id) {
            let container = Some(id.into());
            return Names {
                container,
                ..Names::default()
            };
        }
        let pause = match self.0.get(id) {
            Some(known) if known.read.elapsed() < known.pause => return known.names.clone(),
            Some(known) => (known.pause * 2).min(LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        let names = of_kubelet(id).unwrap_or_else(|| Names {
            container: of_docker(id).or_else(|| of_podman(id)),
            ..Names::default()
        });
        self.0.retain(|_, known| known.read.elapsed() < KEPT_FOR);
        let known = Known {
            pause: names.container.as_ref().map_or(pause, |_| LONGEST_PAUSE),
            names: names.clone(),
            read: Instant::now(),
        };
        self.0.insert(id.into(), known);
        names
    }
}

fn of_kubelet(id: &str) -> Option<Names> {
    let mut links = std::fs::read_dir(KUBELET_LOGS).ok()?.flatten();
    links.find_map(|link| {
        let name = link.file_name();
        let rest = name.to_str()?.strip_suffix(".log")?.strip_suffix(id)?;
        let mut parts = rest.strip_suffix('-')?.splitn(3, '_').map(String::from);
        Some(Names {
            pod: parts.next(),
            namespace: parts.next(),
            container: Some(parts.next()?),
        })
    })
}

fn of_docker(id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        #[serde(rename = "Name")]
        name: String,
    }
    let text = read_text(&Path::new(DOCKER).join(id).join("config.v2.json")).ok()?;
    let container: Container = serde_json::from_str(&text).ok()?;
    Some(container.name.trim_start_matches('/').into())
}

fn of_podman(id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let all: Vec<Container> = serde_json::from_str(&read_text(Path::new(PODMAN)).ok()?).ok()?;
    all.into_iter()
        .find(|it| it.id == id)?
        .names
        .into_iter()
        .next()
}
