//! How much memory this process may take. Each store that a target can fill gets a share of that;
//! `docs/limits.md` lists them.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, the limits of its cgroups, and `ulimit -d` and `-v`, in bytes.
/// It is read once.
pub fn limit() -> usize {
    static LIMIT: LazyLock<usize> = LazyLock::new(|| {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let machine = of_machine(&read("/proc/meminfo"));
        let own = [Resource::Data, Resource::As].map(|it| getrlimit(it).current);
        let cgroups = of_cgroups(&read("/proc/self/cgroup"), "/sys/fs/cgroup".as_ref());
        let least = own.into_iter().chain([machine, cgroups]).flatten().min();
        least.map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX))
    });
    *LIMIT
}

/// The `parts`th part of the [`limit`].
pub fn share(parts: usize) -> usize {
    limit() / parts
}

/// The limit as a message names it.
pub fn describe() -> String {
    format!("the memory limit of {} MiB", limit() >> 20)
}

fn of_machine(figures: &str) -> Option<u64> {
    let total = figures
        .lines()
        .find_map(|it| it.strip_prefix("MemTotal:"))?;
    Some(total.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// A container may see its own cgroup as the root, whatever `memberships` calls it.
fn of_cgroups(memberships: &str, mounts: &Path) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[&str]) = match controllers {
            "" => (mounts.into(), &["memory.max", "memory.high"]),
            "memory" => (mounts.join("memory"), &["memory.limit_in_bytes"]),
            _ => return None,
        };
        let folders = Path::new(path.trim_start_matches('/')).ancestors();
        let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        let texts = paths.filter_map(|path| fs::read_to_string(mount.join(path)).ok());
        texts.filter_map(|text| text.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(of_line).min()
}
