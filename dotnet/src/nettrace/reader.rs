//! Gathers pushed bytes into whole blocks.

use super::blocks::Tables;
use super::framing::{self, BlockKind, Format, Stop};
use super::{Cursor, Error, Item, Trace};

/// A runtime's blocks have 100 KB. A block is read in one go, so this bounds what a push can cost.
const MAX_LIVE_BLOCK_BYTES: usize = 512 << 10;

/// Reads one stream. It holds at most one unfinished block.
#[derive(Debug, Default)]
pub struct Reader {
    unread: Vec<u8>,
    /// Where `unread` starts in the stream.
    offset: u64,
    format: Option<Format>,
    tables: Tables,
    outcome: Option<Result<(), Error>>,
    is_live: bool,
}

impl Reader {
    /// For what a runtime sends now: a block of over 512 KiB that comes in pieces is damage.
    pub fn live() -> Self {
        Self {
            is_live: true,
            ..Self::default()
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.unread.capacity() + self.tables.bytes()
    }

    /// Takes the next bytes of the stream, and hands `sink` the items of each block that they
    /// complete. After an error or the end mark it takes no more, and gives the same answer again.
    pub fn push(&mut self, bytes: &[u8], mut sink: impl FnMut(Item<'_>)) -> Result<(), Error> {
        if self.outcome.is_none() {
            let mut unread = std::mem::take(&mut self.unread);
            if unread.is_empty() {
                let used = self.read_blocks(bytes, &mut sink);
                unread.extend_from_slice(&bytes[used..]);
            } else {
                unread.extend_from_slice(bytes);
                let used = self.read_blocks(&unread, &mut sink);
                unread.drain(..used);
            }
            if self.is_live && unread.len() > MAX_LIVE_BLOCK_BYTES {
                let offset = self.offset;
                self.outcome = Some(Err(Error::Damaged { offset }));
            } else {
                self.unread = unread;
            }
        }
        self.outcome.clone().unwrap_or(Ok(()))
    }

    /// No more bytes will come. Hands `sink` the whole events of a block that was cut, and says
    /// whether the stream had its proper end.
    pub fn finish(&mut self, mut sink: impl FnMut(Item<'_>)) -> Result<(), Error> {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let unread = std::mem::take(&mut self.unread);
        let mut input = Cursor::new(&unread);
        if let Some(format) = self.format
            && let Ok(head) = framing::block_head(format, &mut input, self.offset)
        {
            // This fails at the cut, after all that is whole.
            let _ = self.tables.read(format, head.kind, input, &mut sink);
        }
        let offset = self.offset + unread.len() as u64;
        let error = if unread.is_empty() {
            Error::Unfinished { offset }
        } else {
            Error::Cut { offset }
        };
        self.outcome.insert(Err(error)).clone()
    }

    /// What holds for the whole trace, once its first block has come.
    pub fn trace(&self) -> Option<Trace> {
        self.tables.trace
    }

    /// How many events are known to be missing so far.
    pub fn dropped(&self) -> u64 {
        self.tables.dropped
    }

    /// Whether the end mark has come.
    pub fn has_ended(&self) -> bool {
        self.outcome == Some(Ok(()))
    }

    /// Returns how many of `bytes` are used up.
    fn read_blocks(&mut self, bytes: &[u8], sink: &mut dyn FnMut(Item<'_>)) -> usize {
        let mut used = 0;
        while self.outcome.is_none() {
            let mut input = Cursor::new(&bytes[used..]);
            match self.read_block(&mut input, sink) {
                Ok(()) => {
                    let end = bytes.len() - input.rest().len();
                    self.offset += (end - used) as u64;
                    used = end;
                }
                Err(Stop::NeedMore) => return used,
                Err(Stop::Failed(error)) => self.outcome = Some(Err(error)),
            }
        }
        bytes.len()
    }

    fn read_block(
        &mut self,
        input: &mut Cursor<'_>,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<(), Stop> {
        let Some(format) = self.format else {
            self.format = Some(framing::stream_header(input)?);
            return Ok(());
        };
        let offset = self.offset;
        let head = framing::block_head(format, input, offset)?;
        let body = input.part(head.body_bytes)?;
        if input.bytes(head.trailer.len())? != head.trailer
            || self.tables.read(format, head.kind, body, sink).is_err()
        {
            return Err(Stop::Failed(Error::Damaged { offset }));
        }
        if head.kind == BlockKind::End {
            self.outcome = Some(Ok(()));
        }
        Ok(())
    }
}
