//! Finds the descendants of this process. Without BPF nothing tells of a fork, so `/proc` is listed.

use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use rustc_hash::FxHashMap;

/// Each process of the last listing, and whether it is this one or a descendant.
pub struct Family(FxHashMap<u32, bool>);

impl Family {
    /// Call before the first child is started.
    pub fn new() -> Self {
        let own = Proc::own();
        Self(Proc::all().map(|it| (it.0, it == own)).collect())
    }

    /// The descendants that have appeared since the last call. One whose parent has already
    /// ended cannot be told from a stranger.
    pub fn newcomers(&mut self) -> Vec<Pid> {
        let (mut listed, mut unknown) = (FxHashMap::default(), Vec::new());
        for process in Proc::all() {
            let known = self.0.get(&process.0).copied();
            listed.insert(process.0, known == Some(true));
            if known.is_none() {
                unknown.extend(process.parent().map(|parent| (process.0, parent.0)));
            }
        }
        self.0 = listed;
        let mut found = Vec::new();
        // A child can have a lower id than its parent.
        loop {
            let before = found.len();
            unknown.retain(|&(child, parent)| {
                let is_ours = self.0.get(&parent) == Some(&true);
                if is_ours {
                    self.0.insert(child, true);
                    found.push(Pid(child));
                }
                !is_ours
            });
            if found.len() == before {
                return found;
            }
        }
    }
}
