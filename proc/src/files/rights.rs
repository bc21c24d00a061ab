//! What the kernel would let a process do with a file.

use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use super::Found;
use super::acl::Acl;
use crate::{Proc, Status};

const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_DAC_READ_SEARCH: u64 = 1 << 2;
/// No file has this id.
const NO_USER: u32 = u32::MAX;

/// Each is its bits in a mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To look up a name in a folder.
    Search = 1,
    /// To write to a file, or to connect to a socket.
    Write = 2,
    /// To add a name to a folder.
    Create = 3,
    /// To read a file.
    Read = 4,
}

/// A process's ids as this process sees them, and what its capabilities let it past.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rights {
    user: u32,
    groups: Vec<u32>,
    /// Those of its effective capabilities that override a file's mode.
    overrides: u64,
    /// The users and the groups of its user namespace, if that is another. Capabilities count only
    /// for their files.
    mapped: Option<[Vec<Range<u64>>; 2]>,
    is_privileged: bool,
}

impl Rights {
    /// Those that `process` has now, or had at its end if it has not been reaped.
    pub fn of(process: Proc) -> io::Result<Self> {
        static OWN_NAMESPACE: LazyLock<Option<u64>> =
            LazyLock::new(|| Some(fs::metadata("/proc/self/ns/user").ok()?.ino()));
        // The capabilities first: meanwhile it can only move to a namespace with fewer users.
        let mut rights = Self::in_status(&process.read("status")?.into());
        let is_ours = |it: Metadata| Some(it.ino()) == *OWN_NAMESPACE;
        // A kernel without user namespaces has no such link.
        if rights.overrides != 0
            && OWN_NAMESPACE.is_some()
            && !process.metadata("ns/user").is_ok_and(is_ours)
        {
            let ids = |name| process.read(name).map(|map| outer_ids(&map));
            rights.mapped = Some([ids("uid_map")?, ids("gid_map")?]);
        }
        Ok(rights)
    }

    /// Those of this process, which the kernel judges itself.
    pub fn own() -> &'static Self {
        static OWN: LazyLock<Rights> = LazyLock::new(|| {
            Rights::in_status(&fs::read("/proc/self/status").unwrap_or_default().into())
        });
        &OWN
    }

    /// Those of a user of whom nothing more is known.
    pub fn of_user(user: u32, group: u32) -> Self {
        Self {
            user,
            groups: vec![group],
            overrides: 0,
            mapped: None,
            is_privileged: false,
        }
    }

    /// What every user may do.
    pub fn of_anyone() -> Self {
        Self::of_user(NO_USER, NO_USER)
    }

    fn in_status(status: &Status) -> Self {
        let capabilities = |name| {
            let bits = status.field(name).map(|it| u64::from_str_radix(it, 16));
            bits.and_then(Result::ok).unwrap_or(0)
        };
        // The last of a process's four ids is the one for file access.
        let (users, mut groups) = (status.numbers("Uid"), status.numbers("Groups"));
        let user = users.last().copied().unwrap_or(NO_USER);
        groups.extend(status.numbers("Gid").pop());
        Self {
            user,
            groups,
            overrides: capabilities("CapEff") & (CAP_DAC_OVERRIDE | CAP_DAC_READ_SEARCH),
            mapped: None,
            is_privileged: capabilities("CapPrm") != 0
                || users.iter().any(|&it| it == 0 || it != user),
        }
    }

    /// The user that it uses files as.
    pub fn user(&self) -> u32 {
        self.user
    }

    /// Whether it is root, has a capability, or can become another user.
    pub fn is_privileged(&self) -> bool {
        self.is_privileged
    }

    /// Those of its user and groups alone.
    #[must_use]
    pub fn without_capabilities(self) -> Self {
        Self {
            overrides: 0,
            mapped: None,
            ..self
        }
    }

    /// Whether it may do that with `file` itself, wherever that is.
    pub fn allow(&self, file: &Found, access: Access) -> bool {
        let (at, wanted) = (file.metadata(), access as u32);
        if self.overrides_mode(at, access) {
            return true;
        }
        let has = |shift: u32| (at.mode() >> shift) & wanted == wanted;
        if at.uid() == self.user {
            return has(6);
        }
        // With an ACL the group's bits are its mask, and the kernel skips an ACL that masks all.
        let acl = (at.mode() & 0o070 != 0).then(|| Acl::of(&file.path()));
        match acl.flatten() {
            Some(acl) => acl.allows(self.user, &self.groups, at.gid(), wanted),
            None if self.groups.contains(&at.gid()) => has(3),
            None => has(0),
        }
    }

    fn overrides_mode(&self, at: &Metadata, access: Access) -> bool {
        let enough = match access {
            Access::Search | Access::Read => CAP_DAC_OVERRIDE | CAP_DAC_READ_SEARCH,
            Access::Write | Access::Create => CAP_DAC_OVERRIDE,
        };
        let has = |ids: &[Range<u64>], id: u32| ids.iter().any(|it| it.contains(&id.into()));
        self.overrides & enough != 0
            && (self.mapped.as_ref())
                .is_none_or(|[users, groups]| has(users, at.uid()) && has(groups, at.gid()))
    }
}

/// A line of a map has the first id inside, the first as the reader sees it, and their count.
fn outer_ids(map: &[u8]) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|it| it.parse::<u64>().ok());
        let (first, count) = (numbers.nth(1)??, numbers.next()??);
        Some(first..first + count)
    };
    let map = String::from_utf8_lossy(map);
    map.lines().filter_map(range).collect()
}
