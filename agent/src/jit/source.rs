//! A perf map or a jitdump that may grow, be written anew, or be replaced.

use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use awaitscope_ebpf::now;
use awaitscope_symbolizer::jit::{JitCode, JitError, Span};

use super::writer::{Writer, last_write};

const PIECE_BYTES: u64 = 256 << 10;
/// Over all versions of the file.
const MAX_BYTES: u64 = 4 << 30;
const REMEMBERED_BYTES: u64 = 4096;

pub struct Source {
    pub code: JitCode,
    /// Why it is not read any further, with the path and the remedy.
    pub problem: Option<String>,
    path: PathBuf,
    file: Option<File>,
    offset: u64,
    /// What was just before `offset`. If that changes, the file was written anew.
    remembered: Vec<u8>,
    was_replaced: bool,
    bytes_read: u64,
    /// Nothing after `offset` was written before this time.
    looked: u64,
}

impl Source {
    pub fn new(path: PathBuf, code: JitCode, looked: u64) -> Self {
        Self {
            code,
            problem: None,
            path,
            file: None,
            offset: 0,
            remembered: Vec::new(),
            was_replaced: false,
            bytes_read: 0,
            looked,
        }
    }

    /// A file that no longer changes, and of whose writing no times are known.
    pub fn whole(path: PathBuf, code: JitCode, bytes: &[u8]) -> Self {
        let mut source = Self::new(path, code, 0);
        let mut pieces = bytes.chunks(PIECE_BYTES as usize);
        if let Err(error) = pieces.try_for_each(|piece| source.code.push(piece, Span::ANY)) {
            source.fail(error, source.code.newest());
        }
        source
    }

    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    pub fn switch_to(&mut self, file: File) {
        self.was_replaced = self.file.replace(file).is_some();
    }

    /// An open file keeps a container's volume busy.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Reads what is new. Once the `writer` no longer `runs`, a new version may be its successor's.
    pub fn read_on(&mut self, writer: &Writer, runs: bool) {
        let looked = std::mem::replace(&mut self.looked, now());
        let state = self.file.as_ref().and_then(|file| file.metadata().ok());
        let Some(state) = state.filter(|_| self.problem.is_none()) else {
            return;
        };
        let written = Span {
            from: looked,
            to: last_write(&state).min(now()).max(looked + 1),
        };
        if std::mem::take(&mut self.was_replaced) || self.last_bytes() != self.remembered {
            if !runs && self.bytes_read > 0 {
                return;
            }
            self.code.restart(written.to);
            (self.offset, self.remembered) = (0, Vec::new());
        }
        if self.bytes_read == 0 && writer.is_left_over(&state) {
            // Python appends to what it finds.
            self.offset = state.len();
            self.remembered = self.last_bytes();
        } else if let Err(error) = self.read_to_end(&state, written) {
            self.fail(error, looked);
        }
    }

    fn read_to_end(&mut self, state: &Metadata, written: Span) -> Result<(), JitError> {
        while self.offset < state.len() {
            let piece = self.read(self.offset, PIECE_BYTES.min(state.len() - self.offset));
            if piece.is_empty() {
                break;
            }
            self.offset += piece.len() as u64;
            self.bytes_read += piece.len() as u64;
            if self.bytes_read > MAX_BYTES {
                return Err(JitError::TooLarge);
            }
            self.code.push(&piece, written)?;
            self.remembered.extend(piece);
            let too_many = (self.remembered.len()).saturating_sub(REMEMBERED_BYTES as usize);
            self.remembered = self.remembered.split_off(too_many);
        }
        Ok(())
    }

    fn fail(&mut self, error: JitError, time: u64) {
        self.code.give_up(time);
        let path = self.path.display();
        self.problem = Some(format!("{path}: {error}; restart its process"));
    }

    fn last_bytes(&self) -> Vec<u8> {
        let length = self.offset.min(REMEMBERED_BYTES);
        self.read(self.offset - length, length)
    }

    /// Shorter if the file is.
    fn read(&self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let read = (self.file.as_ref()).and_then(|file| file.read_at(&mut bytes, offset).ok());
        bytes.truncate(read.unwrap_or(0));
        bytes
    }
}
