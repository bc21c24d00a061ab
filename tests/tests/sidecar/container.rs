//! Starts a container as a runtime does: its own mounts and cgroup namespace, its user and its capabilities.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_tests::{Target, output};
use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde_json::Value;

use crate::manifest::{Image, words};

/// In the folder that becomes the root, with the paths that Kubernetes masks or makes read-only.
const MOUNTS: &str = r#"
place() {
    if [ -d "$1" ]; then mkdir -p ".$2"; else mkdir -p "$(dirname ".$2")"; touch ".$2"; fi
    mount --bind -o "$3" "$1" ".$2"
}
mount --make-rprivate /
mount -t tmpfs -o mode=755 image "$PWD"
cd "$PWD"
mkdir proc sys
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
for device in null zero urandom; do place /dev/$device /dev/$device rw; done
for path in proc/acpi proc/asound proc/interrupts proc/kcore proc/keys proc/latency_stats \
    proc/sched_debug proc/scsi proc/timer_list proc/timer_stats sys/firmware; do
    if [ -d $path ]; then mount -t tmpfs -o ro masked $path; fi
    if [ -f $path ]; then mount --bind /dev/null $path; fi
done
for path in proc/bus proc/fs proc/irq proc/sys proc/sysrq-trigger; do
    if [ -e $path ]; then mount --bind -o ro $path $path; fi
done
"#;

/// The least that runtimes leave a container.
const LIMITS: [(Resource, u64); 2] = [(Resource::Memlock, 64 << 10), (Resource::Nofile, 1024)];

pub struct Volume {
    pub source: PathBuf,
    pub path: String,
    pub is_read_only: bool,
}

pub struct Container<'a> {
    /// Its part of the manifest.
    pub spec: &'a Value,
    pub image: &'a Image,
    pub volumes: Vec<Volume>,
    pub variables: Vec<(String, String)>,
    pub cgroup: &'a Path,
    /// An empty one.
    pub folder: &'a Path,
}

impl Container<'_> {
    /// The calling thread is in the pod's namespaces, and good for nothing else afterwards.
    pub fn start(self, log: File) -> Target {
        let context = &self.spec["securityContext"];
        assert!(context["privileged"].is_null() && context["readOnlyRootFilesystem"] == true);
        assert!(context["allowPrivilegeEscalation"] == false);
        assert_eq!(words(&context["capabilities"]["drop"]), ["ALL"]);
        let mut added = words(&context["capabilities"]["add"]);
        // As the manifests say.
        added.extend((!added.is_empty() && is_paranoid()).then(|| "SYS_ADMIN".into()));
        let added = (added.iter()).map(|name| CapabilitySet::from_name(name).unwrap());
        let ids = ["runAsUser", "runAsGroup"].map(|key| context[key].as_u64().unwrap() as u32);

        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        std::env::set_current_dir(self.folder).unwrap();
        output(Command::new("sh").args(["-ec", &self.mounts()]));

        let mut command = Command::new(&self.image.entry_point[0]);
        command.args(&self.image.entry_point[1..]);
        command.args(words(&self.spec["args"])).stderr(log);
        command.env_clear().envs(self.image.variables.clone());
        command.envs(self.variables).current_dir(self.folder);
        let members = self.cgroup.join("cgroup.procs");
        let members = File::options().write(true).open(members).unwrap();
        let capabilities = added.collect();
        // SAFETY: it only makes system calls.
        unsafe { command.pre_exec(move || confine(&members, ids, capabilities)) };
        Target::start(&mut command)
    }

    fn mounts(&self) -> String {
        let mut script = MOUNTS.to_owned();
        let files = (self.image.files.iter()).map(|(from, to)| (from, to.as_path(), true));
        let volumes =
            (self.volumes.iter()).map(|it| (&it.source, it.path.as_ref(), it.is_read_only));
        for (from, to, is_read_only) in files.chain(volumes) {
            let mode = if is_read_only { "ro" } else { "rw" };
            writeln!(
                script,
                "place '{}' '{}' {mode}",
                from.display(),
                to.display()
            )
            .unwrap();
        }
        script + "mount -o remount,bind,ro \"$PWD\""
    }
}

/// Whether this kernel may leave perf events to `CAP_SYS_ADMIN`.
pub fn is_paranoid() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    level.trim().parse::<i32>().unwrap() > 2
}

fn confine(mut members: &File, [user, group]: [u32; 2], held: CapabilitySet) -> io::Result<()> {
    members.write_all(b"0")?;
    let here = c".".as_ptr();
    // SAFETY: the only pointer is to a string that ends in a zero.
    let failed = unsafe {
        libc::unshare(libc::CLONE_NEWCGROUP) != 0
            || libc::syscall(libc::SYS_pivot_root, here, here) != 0
            || libc::umount2(here, libc::MNT_DETACH) != 0
    };
    if failed {
        return Err(io::Error::last_os_error());
    }
    for (resource, limit) in LIMITS {
        let (current, maximum) = (Some(limit), Some(limit));
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    for (_, dropped) in (CapabilitySet::all() - held).iter_names() {
        thread::remove_capability_from_bounding_set(dropped)?;
    }
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(Gid::from_raw(group))?;
    thread::set_thread_uid(Uid::from_raw(user))?;
    let sets = CapabilitySets {
        effective: held,
        permitted: held,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets)?;
    Ok(thread::set_no_new_privs(true)?)
}
