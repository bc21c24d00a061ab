//! A node and its pods, made of namespaces and cgroups of the test's own.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use awaitscope_tests::{Target, child_of, output};
use serde_json::Value;
use tempfile::TempDir;

use crate::container::{Container, Volume};
use crate::manifest::{self, Image, items, named, text};

pub const NODE_NAME: &str = "node-1";
pub const NAMESPACE: &str = "store";
pub const TOKEN: &str = "6f1c0d9e4b7a2385c6d0e1f2a3b4c5d6";
/// Each pod has it on its own loopback, and has no other network.
pub const POD_ADDRESS: &str = "192.0.2.7";

/// An idle process that holds namespaces, as a pod's `pause` does.
struct Sandbox {
    pid: u32,
    _process: Target,
}

impl Sandbox {
    fn start(has_own_pids: bool) -> Self {
        let script = format!(
            "ip link set lo up; ip address add {POD_ADDRESS} dev lo; echo; exec sleep infinity"
        );
        let mut unshare = Command::new("unshare");
        unshare.args(has_own_pids.then_some("--pid"));
        unshare.args(["--net", "--fork", "--kill-child", "sh", "-ec", &script]);
        let mut process = Target::start(&mut unshare);
        process.read_line();
        Self {
            pid: child_of(process.id()),
            _process: process,
        }
    }

    /// Does `work` on a thread whose sockets and children are in these namespaces.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            for kind in ["pid", "net"] {
                let namespace = File::open(format!("/proc/{}/ns/{kind}", self.pid)).unwrap();
                // SAFETY: the descriptor is open, and only this thread changes.
                assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), 0) }, 0);
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

pub struct Node {
    sandbox: Sandbox,
    /// Stands for the node's root, and holds the pods' volumes.
    folder: TempDir,
    cgroup: PathBuf,
}

impl Node {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("var/log/containers")).unwrap();
        let mounts = output(Command::new("findmnt").args(["-nt", "cgroup2", "-o", "TARGET"]));
        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
        let own = Path::new(mounts.lines().next().unwrap()).join(own.unwrap());
        Self {
            sandbox: Sandbox::start(true),
            cgroup: own.join(format!("awaitscope-node-{}-{}", std::process::id(), next())),
            folder,
        }
    }

    pub fn pod(&self, name: &str, spec: Value) -> Pod<'_> {
        let has_own_pids = spec["hostPID"] != true;
        assert_eq!(has_own_pids, spec["shareProcessNamespace"] == true);
        Pod {
            node: self,
            name: name.into(),
            uid: format!("{:08x}-1111-4222-8333-444455556666", next()),
            sandbox: self.sandbox.enter(|| Sandbox::start(has_own_pids)),
            spec,
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The pods have gone by now.
        let mut find = Command::new("find");
        let _ = find
            .arg(&self.cgroup)
            .args(["-type", "d", "-delete"])
            .status();
    }
}

fn next() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

pub struct Pod<'a> {
    node: &'a Node,
    pub name: String,
    pub uid: String,
    pub spec: Value,
    sandbox: Sandbox,
}

/// A container that runs.
pub struct Running {
    pub process: Target,
    pub id: String,
    log: PathBuf,
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        eprint!("{}", self.log());
    }
}

impl Pod<'_> {
    /// Does `work` in the pod's network.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.sandbox.enter(work)
    }

    /// Starts the container `name` of its manifest, with the cgroup and the link that a kubelet makes.
    pub fn start(&self, name: &str, image: &Image) -> Running {
        let (spec, node) = (named(&self.spec["containers"], name), self.node);
        let id = format!("{:08x}", next()).repeat(8);
        let cgroup = node.cgroup.join(format!(
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-{id}.scope",
            self.uid.replace('-', "_")
        ));
        let folder = node.folder.path().join(&id);
        for folder in [&cgroup, &folder] {
            fs::create_dir_all(folder).unwrap();
        }
        let link = format!(
            "var/log/containers/{}_{NAMESPACE}_{name}-{id}.log",
            self.name
        );
        let log = folder.with_extension("log");
        symlink(&log, node.folder.path().join(link)).unwrap();
        let volumes = items(&spec["volumeMounts"]).iter().map(|mount| Volume {
            source: self.volume(named(&self.spec["volumes"], text(&mount["name"]))),
            path: text(&mount["mountPath"]).into(),
            is_read_only: mount["readOnly"] == true,
        });
        let container = Container {
            spec,
            image,
            volumes: volumes.collect(),
            variables: manifest::variables(spec, |field| match field {
                "metadata.name" => self.name.clone(),
                "metadata.namespace" => NAMESPACE.into(),
                "metadata.uid" => self.uid.clone(),
                "spec.nodeName" => NODE_NAME.into(),
                _ => panic!("this test does not know {field}"),
            }),
            cgroup: &cgroup,
            folder: &folder,
        };
        let process = self.enter(|| container.start(File::create(&log).unwrap()));
        Running { process, id, log }
    }

    fn volume(&self, spec: &Value) -> PathBuf {
        let own = format!("/{}/{}", self.uid, text(&spec["name"]));
        let path = spec["hostPath"]["path"].as_str().unwrap_or(&own);
        let folder = self.node.folder.path().join(&path[1..]);
        fs::create_dir_all(&folder).unwrap();
        if spec["emptyDir"].is_object() {
            fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        }
        if let Some(mode) = spec["secret"]["defaultMode"].as_u64() {
            // Each key of a Secret is a link.
            let file = folder.join("..data/token");
            fs::create_dir(folder.join("..data")).unwrap();
            fs::write(&file, TOKEN).unwrap();
            fs::set_permissions(file, Permissions::from_mode(mode as u32)).unwrap();
            symlink("..data/token", folder.join("token")).unwrap();
        }
        folder
    }
}
