//! `/proc/PID/maps`, read as bytes: one path that is not UTF-8 must not cost all the others.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use awaitscope_ebpf::{FileId, MappedFile, Pid};

#[derive(Debug, PartialEq, Eq)]
pub struct Region {
    pub executable: bool,
    /// It is inaccessible.
    pub reserved: bool,
    pub mapped: MappedFile,
}

/// All the memory of a process.
pub fn regions(pid: Pid) -> io::Result<Vec<Region>> {
    let text = std::fs::read(format!("/proc/{pid}/maps"))?;
    Ok(text
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect())
}

fn parse(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let access = text()?;
    let offset = hexadecimal(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let file = FileId {
        device: (hexadecimal(major)? as u32, hexadecimal(minor)? as u32),
        inode: text()?.parse().ok()?,
    };
    let mapped = MappedFile {
        addresses: hexadecimal(start)?..hexadecimal(end)?,
        offset,
        file,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    };
    Some(Region {
        executable: access.contains('x'),
        reserved: access.starts_with("---"),
        mapped,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let region = parse(b"7f00-7fff r-xp 00002000 fd:01 42      /opt/my app/\xff.so").unwrap();
        assert!(region.executable);
        assert_eq!(
            region.mapped,
            MappedFile {
                addresses: 0x7f00..0x7fff,
                offset: 0x2000,
                file: FileId {
                    device: (0xfd, 1),
                    inode: 42
                },
                path: OsStr::from_bytes(b"/opt/my app/\xff.so").into(),
            }
        );
    }

    #[test]
    fn anonymous_memory_has_no_path() {
        let region = parse(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!((region.executable, region.mapped.path), (false, "".into()));
        assert_eq!(parse(b""), None);
    }
}
