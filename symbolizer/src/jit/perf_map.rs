//! A perf map: lines of a start and a length in hexadecimal, and a name.

use std::sync::Arc;

use super::index::{Function, Index, Made};
use super::lines::Lines;
use super::name::{self, MAX_NAME_BYTES};
use super::{JitError, Span};

#[derive(Default)]
pub struct PerfMap {
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
}

impl PerfMap {
    pub fn is_inside_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// Other lines are passed over: V8 writes the line breaks in a regular expression as they are.
    pub fn push(&mut self, bytes: &[u8], made: Span, index: &mut Index) -> Result<(), JitError> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = MAX_NAME_BYTES - self.line.len();
            self.line.extend(&piece[..piece.len().min(room)]);
            if !piece.ends_with(b"\n") {
                break;
            }
            if let Some((start, length, name)) = parse(&String::from_utf8_lossy(&self.line)) {
                let function = Function {
                    start: name::parse(name),
                    lines: Lines::default(),
                };
                index.add(start, length, Arc::new(function), Made::Seen(made))?;
            }
            self.line.clear();
        }
        Ok(())
    }
}

/// Whether `bytes` start as a perf map does.
pub fn is_perf_map(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]);
    start.lines().next().and_then(parse).is_some()
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    // The JVM writes a prefix, and others do not.
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once([' ', '\t'])?;
    let (length, name) = rest.trim_start().split_once([' ', '\t'])?;
    Some((number(start)?, number(length)?, name.trim_start()))
}
