//! The access ACL of a file, judged as acl(5) says.

use std::path::Path;

use rustix::fs::getxattr;
use rustix::io::Errno;

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION_BYTES: usize = 4;
const ENTRY_BYTES: usize = 8;
const USUAL_BYTES: usize = 256;
/// The kernel's limit for any attribute.
const MOST_BYTES: usize = 64 << 10;

const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

struct Entry {
    tag: u16,
    bits: u32,
    id: u32,
}

pub(super) struct Acl(Vec<Entry>);

impl Acl {
    /// `None` if the mode says all. One that cannot be read allows nothing.
    pub fn of(path: &Path) -> Option<Self> {
        let read = |room| {
            let mut bytes = vec![0; room];
            let length = getxattr(path, ATTRIBUTE, &mut bytes[..])?;
            bytes.truncate(length);
            Ok(bytes)
        };
        let bytes = match read(USUAL_BYTES) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => return None,
            Err(Errno::RANGE) => read(MOST_BYTES).unwrap_or_default(),
            bytes => bytes.unwrap_or_default(),
        };
        let entries = bytes.get(VERSION_BYTES..).unwrap_or_default();
        let entry = |it: &[u8]| Entry {
            tag: u16::from_le_bytes([it[0], it[1]]),
            bits: it[2].into(),
            id: u32::from_le_bytes([it[4], it[5], it[6], it[7]]),
        };
        Some(Self(entries.chunks_exact(ENTRY_BYTES).map(entry).collect()))
    }

    /// For a `user` that does not own the file, whose group is `owning`.
    pub fn allows(&self, user: u32, groups: &[u32], owning: u32, wanted: u32) -> bool {
        let tagged = |tag| self.0.iter().filter(move |it| it.tag == tag);
        let mask = tagged(MASK).next().map_or(!0, |it| it.bits);
        let grants = |entry: &Entry| entry.bits & mask & wanted == wanted;
        if let Some(own) = tagged(NAMED_USER).find(|it| it.id == user) {
            return grants(own);
        }
        let mut of_groups = (tagged(OWNING_GROUP).filter(|_| groups.contains(&owning)))
            .chain(tagged(NAMED_GROUP).filter(|it| groups.contains(&it.id)))
            .peekable();
        match of_groups.peek() {
            Some(_) => of_groups.any(grants),
            None => tagged(OTHERS).any(|it| it.bits & wanted == wanted),
        }
    }
}
