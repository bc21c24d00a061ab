//! `/proc/PID/maps`, read as bytes: one path that is not UTF-8 must not cost all the others.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use awaitscope_ebpf::{FileId, MappedFile, Pid};
use awaitscope_proc::Proc;

#[derive(Debug, PartialEq, Eq)]
pub struct Region {
    pub executable: bool,
    /// It is inaccessible.
    pub reserved: bool,
    pub mapped: MappedFile,
}

/// All the memory of a process; none if it has ended.
pub fn regions(pid: Pid) -> io::Result<Vec<Region>> {
    Ok(regions_in(&Proc(pid.0).read("maps")?))
}

pub fn regions_in(text: &[u8]) -> Vec<Region> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(parse).collect()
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
        path: unescape(fields.next().unwrap_or_default().trim_ascii_start()),
    };
    Some(Region {
        executable: access.contains('x'),
        reserved: access.starts_with("---"),
        mapped,
    })
}

/// The kernel escapes line breaks, and nothing else.
fn unescape(mut path: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let line_break = path.strip_prefix(b"\\012");
        bytes.push(line_break.map_or(*first, |_| b'\n'));
        path = line_break.unwrap_or(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let region =
            parse(b"7f00-7fff r-xp 00002000 fd:01 42      /opt/my app\\012/\xff.so").unwrap();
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
                path: OsString::from_vec(b"/opt/my app\n/\xff.so".into()).into(),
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
