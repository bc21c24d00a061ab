//! The source lines of one function in a jitdump.

use std::ffi::CStr;
use std::sync::Arc;

use super::dump::{long, word};

/// An address, a line and a column, which the file's name follows.
const ENTRY_BYTES: usize = 16;
const SAME_FILE: &[u8] = b"\xff";
const ALIGNMENT: usize = 8;

#[derive(PartialEq, Eq)]
struct Row {
    offset: u64,
    line: u32,
    file: u32,
}

#[derive(Default, PartialEq, Eq)]
pub struct Lines {
    /// By rising offset.
    rows: Box<[Row]>,
    files: Box<[Arc<str>]>,
}

impl Lines {
    /// `None` unless all entries are sound: Node.js 20 writes other memory in place of file names.
    pub fn parse(mut entries: &[u8], count: u64, origin: u64, length: u64) -> Option<Self> {
        let (mut rows, mut files) = (Vec::new(), Vec::<Arc<str>>::new());
        for _ in 0..count {
            let file = CStr::from_bytes_until_nul(entries.get(ENTRY_BYTES..)?).ok()?;
            if file.to_bytes() != SAME_FILE {
                let is_name = |text: &&str| !text.is_empty() && !text.contains(char::is_control);
                let name = file.to_str().ok().filter(is_name)?;
                if files.last().is_none_or(|last| **last != *name) {
                    files.push(name.into());
                }
            }
            rows.push(Row {
                offset: Some(long(entries, 0).wrapping_sub(origin)).filter(|&at| at <= length)?,
                line: word(entries, 8),
                file: files.len().checked_sub(1)? as u32,
            });
            entries = &entries[ENTRY_BYTES + file.count_bytes() + 1..];
        }
        rows.sort_by_key(|row| row.offset);
        (entries.len() < ALIGNMENT).then(|| Self {
            rows: rows.into(),
            files: files.into(),
        })
    }

    pub fn at(&self, offset: u64) -> Option<(&Arc<str>, u32)> {
        let after = self.rows.partition_point(|row| row.offset <= offset);
        let row = self.rows[..after].last().filter(|row| row.line > 0)?;
        Some((&self.files[row.file as usize], row.line))
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        let files = self.files.iter().map(|file| 32 + file.len());
        size_of_val(&*self.rows) + files.sum::<usize>()
    }
}
