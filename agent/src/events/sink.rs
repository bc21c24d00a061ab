//! Compresses and writes ticks on a thread of its own, so that a slow disk fills no lane.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use prost::Message;

use super::format::Tick;
use crate::output::OutputFile;
use crate::saved::container::{Kind, Writer};

/// What a recording that is killed can lose.
const TIME_BETWEEN_BLOCKS: Duration = Duration::from_millis(500);
const BLOCK_BYTES: usize = 1 << 20;
/// Beyond these the apps drop their records, and count them.
const MOST_UNWRITTEN_BLOCKS: usize = 32;

pub struct Sink {
    block: Vec<u8>,
    last_block: Instant,
    blocks: SyncSender<Vec<u8>>,
    unwritten: Arc<AtomicUsize>,
    thread: JoinHandle<Result<PathBuf>>,
}

impl Sink {
    pub fn start(file: OutputFile) -> Result<Self> {
        let (blocks, received) = sync_channel::<Vec<u8>>(MOST_UNWRITTEN_BLOCKS);
        let unwritten = Arc::new(AtomicUsize::new(0));
        let left = Arc::clone(&unwritten);
        let write = move || {
            let mut writer = Writer::new(file);
            for block in received {
                writer.append(Kind::Events, &block);
                left.fetch_sub(block.len(), Relaxed);
            }
            writer.finish()
        };
        let thread = std::thread::Builder::new().name("writing".into());
        let remedy = "cannot start a thread; raise the limit on processes";
        Ok(Self {
            block: Vec::new(),
            last_block: Instant::now(),
            blocks,
            unwritten,
            thread: thread.spawn(write).context(remedy)?,
        })
    }

    pub fn push(&mut self, tick: &Tick) {
        (tick.encode_length_delimited(&mut self.block)).expect("a vector grows");
        if self.block.len() >= BLOCK_BYTES || self.last_block.elapsed() >= TIME_BETWEEN_BLOCKS {
            self.flush();
        }
    }

    /// The bytes that wait for the disk.
    pub fn unwritten(&self) -> usize {
        self.unwritten.load(Relaxed)
    }

    pub fn finish(mut self) -> Result<PathBuf> {
        self.flush();
        drop(self.blocks);
        let written = self.thread.join();
        written
            .map_err(|_| anyhow!("writing the events failed; please report the message above"))?
    }

    fn flush(&mut self) {
        self.last_block = Instant::now();
        self.unwritten.fetch_add(self.block.len(), Relaxed);
        // If the thread has died, `finish` says so.
        let _ = self.blocks.send(std::mem::take(&mut self.block));
    }
}
