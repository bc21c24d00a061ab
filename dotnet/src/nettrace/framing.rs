//! Finds the blocks of a stream. Formats 4 and 5 wrap them in named objects, 6 in four bytes.

use super::{Cursor, Error, MAGIC, Malformed};

/// Format 6 cannot say more. The runtime's blocks have 100 KB.
const MAX_BLOCK_BYTES: usize = 1 << 24;
const MAX_TYPE_NAME_BYTES: usize = 256;
const SERIALIZER: &[u8] = b"!FastSerialization.1";
const NULL_TAG: u8 = 1;
const BEGIN_TAG: u8 = 5;
const END_TAG: u8 = 6;
const TRACE_OBJECT_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 4 and 5, which differ only in field descriptions.
    V4,
    V6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    End,
    Stacks,
    Trace,
    Events,
    Metadata,
    SequencePoint,
    Threads,
    RemovedThreads,
    Other,
}

/// Why no block can be taken.
pub enum Stop {
    NeedMore,
    Failed(Error),
}

/// A cursor fails only for want of bytes here: framing has no variable-length numbers.
impl From<Malformed> for Stop {
    fn from(_: Malformed) -> Self {
        Self::NeedMore
    }
}

/// What stands before a block's body.
pub struct BlockHead {
    pub kind: BlockKind,
    pub body_bytes: usize,
    /// What must follow the body.
    pub trailer: &'static [u8],
}

pub fn stream_header(input: &mut Cursor<'_>) -> Result<Format, Stop> {
    if !input.rest().iter().zip(MAGIC).all(|(a, b)| a == b) {
        return Err(Stop::Failed(Error::NotNettrace));
    }
    input.bytes(MAGIC.len())?;
    match input.u32()? as usize {
        0 => match (input.u32()?, input.u32()?) {
            (6, _) => Ok(Format::V6),
            (major, minor) => Err(Stop::Failed(Error::Version(format!("{major}.{minor}")))),
        },
        length if length == SERIALIZER.len() && input.bytes(length)? == SERIALIZER => {
            Ok(Format::V4)
        }
        _ => Err(Stop::Failed(Error::NotNettrace)),
    }
}

/// Reads up to the body of the block that starts at `offset` of the stream.
pub fn block_head(format: Format, input: &mut Cursor<'_>, offset: u64) -> Result<BlockHead, Stop> {
    match format {
        Format::V4 => object_head(input, offset),
        Format::V6 => {
            let word = input.u32()?;
            let kind = match word >> 24 {
                0 => BlockKind::End,
                1 => BlockKind::Trace,
                2 => BlockKind::Events,
                3 => BlockKind::Metadata,
                4 => BlockKind::SequencePoint,
                5 => BlockKind::Stacks,
                6 => BlockKind::Threads,
                7 => BlockKind::RemovedThreads,
                _ => BlockKind::Other,
            };
            Ok(BlockHead {
                kind,
                body_bytes: (word & 0xff_ffff) as usize,
                trailer: &[],
            })
        }
    }
}

fn object_head(input: &mut Cursor<'_>, offset: u64) -> Result<BlockHead, Stop> {
    let available = input.rest().len();
    let require = |sound: bool| {
        sound
            .then_some(())
            .ok_or(Stop::Failed(Error::Damaged { offset }))
    };
    let tag = input.u8()?;
    if tag == NULL_TAG {
        return Ok(BlockHead {
            kind: BlockKind::End,
            body_bytes: 0,
            trailer: &[],
        });
    }
    require(tag == BEGIN_TAG && input.array()? == [BEGIN_TAG, NULL_TAG])?;
    let (_version, oldest_reader, name_bytes) = (input.u32()?, input.u32()?, input.u32()? as usize);
    require(name_bytes <= MAX_TYPE_NAME_BYTES)?;
    let name = input.bytes(name_bytes)?;
    require(input.u8()? == END_TAG)?;

    let (kind, known_version) = match name {
        b"Trace" => (BlockKind::Trace, 5),
        b"EventBlock" => (BlockKind::Events, 2),
        b"MetadataBlock" => (BlockKind::Metadata, 2),
        b"StackBlock" => (BlockKind::Stacks, 2),
        b"SPBlock" => (BlockKind::SequencePoint, 2),
        _ => (BlockKind::Other, u32::MAX),
    };
    if oldest_reader > known_version {
        let name = String::from_utf8_lossy(name);
        return Err(Stop::Failed(Error::Version(format!(
            "{name} {oldest_reader}"
        ))));
    }
    let body_bytes = if kind == BlockKind::Trace {
        TRACE_OBJECT_BYTES
    } else {
        let size = input.u32()? as usize;
        require(size <= MAX_BLOCK_BYTES)?;
        let position = offset + (available - input.rest().len()) as u64;
        input.bytes((position.wrapping_neg() % 4) as usize)?;
        size
    };
    Ok(BlockHead {
        kind,
        body_bytes,
        trailer: &[END_TAG],
    })
}
