//! A real limit on memory, as a container has it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// A cgroup of the test's own, without swap. It goes when this is dropped, after its processes.
pub struct MemoryCap {
    folder: PathBuf,
    /// The file that counts its kills.
    events: &'static str,
}

impl MemoryCap {
    /// In whichever version of cgroups has the controller.
    pub fn of(megabytes: u64) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |kind| {
            memberships
                .lines()
                .find_map(|it| Some(it.split_once(kind)?.1))
        };
        let mounts = Path::new("/sys/fs/cgroup");
        let (parent, [limit, swap, events]) = match own(":memory:/") {
            Some(own) => (
                mounts.join("memory").join(own),
                [
                    "memory.limit_in_bytes",
                    "memory.swappiness",
                    "memory.oom_control",
                ],
            ),
            None => (
                nearest_with_limits(&mounts.join(own("0::/").unwrap())),
                ["memory.max", "memory.swap.max", "memory.events"],
            ),
        };
        let name = format!(
            "awaitscope-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Relaxed)
        );
        let folder = parent.join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(limit), (megabytes * 1_000_000).to_string()).unwrap();
        // A kernel without swap has no such file.
        let _ = fs::write(folder.join(swap), "0");
        Self { folder, events }
    }

    /// The words that run a command in it.
    pub fn words(&self) -> [String; 4] {
        let members = self.folder.join("cgroup.procs").display().to_string();
        [
            "sh".into(),
            "-c".into(),
            "echo $$ > \"$0\" && exec \"$@\"".into(),
            members,
        ]
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub fn kills(&self) -> u64 {
        let events = fs::read_to_string(self.folder.join(self.events)).unwrap();
        let count = events.lines().find_map(|it| it.strip_prefix("oom_kill "));
        count.unwrap().parse().unwrap()
    }
}

impl Drop for MemoryCap {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}

/// In version 2, only the root can have both processes and children with limits.
fn nearest_with_limits(own: &Path) -> PathBuf {
    let gives_limits = |folder: &&Path| {
        fs::read_to_string(folder.join("cgroup.subtree_control"))
            .is_ok_and(|it| it.contains("memory"))
    };
    let found = own.ancestors().find(gives_limits);
    found
        .expect("no cgroup hands on the memory controller; run the tests outside the container")
        .into()
}
