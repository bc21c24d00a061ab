//! Decodes buffers, in the layout of the release or of the previews.

use super::record::WRAPPERS;
use super::{Buffer, Callstack, ContextId, Continuation, Kind, Record};
use crate::nettrace::{Cursor, Malformed, nanoseconds};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 37;
const RELEASE_METADATA: u8 = 22;
const PREVIEW_METADATA: u8 = 13;
/// How many bytes give the length of each record of the release, until its metadata says.
const WIDTHS: [u8; 24] = [
    0, 1, 1, 0, 0, 1, 2, 2, 2, 0, 0, 1, 1, 0, 0, 1, 2, 0, 0, 2, 0, 0, 2, 1,
];

#[derive(Clone, Debug)]
enum Layout {
    Release { widths: Box<[Option<u8>; 256]> },
    Preview { wrappers: Vec<u64> },
}

impl Layout {
    fn release() -> Self {
        let width = |id: usize| WIDTHS.get(id).copied().filter(|_| id != 0);
        Self::Release {
            widths: Box::new(std::array::from_fn(width)),
        }
    }
}

/// Decodes the buffers of one process. It learns their layout from the metadata records in them.
#[derive(Clone, Debug)]
pub struct Decoder {
    layout: Layout,
    ticks_per_second: u64,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            layout: Layout::release(),
            ticks_per_second: 1_000_000_000,
        }
    }
}

impl Decoder {
    /// All records of a buffer, or none.
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Buffer, Malformed> {
        // The layouts share a header and a version. A metadata record opens its buffer, and has
        // another id in each; the release uses the preview's for a record with no payload.
        let announced = match bytes.get(HEADER_BYTES) {
            Some(&RELEASE_METADATA) => Some(Layout::release()),
            Some(&PREVIEW_METADATA) => Some(Layout::Preview { wrappers: vec![] }),
            _ => None,
        };
        if let Some(layout) = announced {
            let mut trial = Self { layout, ..*self };
            let buffer = trial.buffer(bytes).ok();
            if let Some(buffer) = buffer.filter(|buffer| buffer.records.len() == 1) {
                *self = trial;
                return Ok(buffer);
            }
        }
        self.buffer(bytes)
    }

    /// The wrappers' addresses, by number. Only the preview layout publishes them.
    pub fn wrappers(&self) -> &[u64] {
        match &self.layout {
            Layout::Release { .. } => &[],
            Layout::Preview { wrappers } => wrappers,
        }
    }

    fn buffer(&mut self, bytes: &[u8]) -> Result<Buffer, Malformed> {
        let mut input = Cursor::new(bytes);
        let (version, size, _context) = (input.u8()?, input.u32()? as usize, input.u32()?);
        let (thread, count) = (input.u64()?, input.u32()? as usize);
        let (_start, mut ticks) = (input.u64()?, input.u64()?);
        if version != VERSION || size != bytes.len() || count > size / 2 {
            return Err(Malformed);
        }
        let mut records = Vec::with_capacity(count);
        for _ in 0..count {
            let (id, delta) = (input.u8()?, input.varint()?);
            let record = match &self.layout {
                Layout::Release { widths } => {
                    let length = match widths[usize::from(id)] {
                        Some(0) => 0,
                        Some(1) => input.u8()?.into(),
                        Some(2) => input.u16()?.into(),
                        _ => return Err(Malformed),
                    };
                    self.release_record(id, input.part(length)?)?
                }
                Layout::Preview { .. } => self.preview_record(id, &mut input)?,
            };
            records.push((delta, record));
        }
        // Backwards: after an idle time, the first delta does not count from the header's start.
        for (time, _) in records.iter_mut().rev() {
            let delta = std::mem::replace(time, nanoseconds(ticks, self.ticks_per_second));
            // A record can be stamped just before the flush that made room for it.
            ticks = ticks.wrapping_sub(delta);
        }
        let buffer = Buffer { thread, records };
        input.is_empty().then_some(buffer).ok_or(Malformed)
    }

    fn release_record(&mut self, id: u8, mut payload: Cursor<'_>) -> Result<Record, Malformed> {
        let kind = if id <= 10 {
            Kind::RuntimeAsync
        } else {
            Kind::StateMachine
        };
        Ok(match id {
            1 | 11 => Record::Create {
                parent: Some(ContextId(payload.varint()?)),
                context: ContextId(payload.varint()?),
            },
            3 | 13 => Record::Suspend(Some(kind)),
            4 | 14 => Record::Complete(Some(kind)),
            5 | 15 => Record::Unwound(payload.varint32()?),
            7 | 16 => Record::Resume(release_callstack(kind, payload)?),
            10 | 18 => Record::Returned(kind),
            19 => Record::Append(release_callstack(kind, payload)?),
            20 => Record::Reset,
            21 => Record::Wrapped,
            RELEASE_METADATA => {
                let ticks_per_second = metadata_head(&mut payload)?;
                let mut widths = Box::new([None; 256]);
                for _ in 0..payload.u8()? {
                    let [id, _version, width] = payload.array()?;
                    widths[usize::from(id)] = Some(width);
                }
                (self.layout, self.ticks_per_second) =
                    (Layout::Release { widths }, ticks_per_second);
                Record::Other
            }
            _ => Record::Other,
        })
    }

    fn preview_record(&mut self, id: u8, input: &mut Cursor<'_>) -> Result<Record, Malformed> {
        Ok(match id {
            1 => Record::Create {
                parent: None,
                context: ContextId(input.varint()?),
            },
            2 => input.varint().map(|_context| Record::Other)?,
            3 => Record::Suspend(None),
            4 => Record::Complete(None),
            5 => Record::Unwound(input.varint32()?),
            6 | 8 => preview_callstack(input).map(|_| Record::Other)?,
            7 => Record::Resume(preview_callstack(input)?),
            9 => Record::Other,
            10 => Record::Returned(Kind::RuntimeAsync),
            11 => Record::Reset,
            12 => Record::Wrapped,
            PREVIEW_METADATA => {
                let ticks_per_second = metadata_head(input)?;
                let wrappers = (0..WRAPPERS).map(|_| input.varint());
                let wrappers = wrappers.collect::<Result<_, _>>()?;
                (self.layout, self.ticks_per_second) =
                    (Layout::Preview { wrappers }, ticks_per_second);
                Record::Other
            }
            14 => {
                let (_ticks, _utc) = (input.varint()?, input.varint()?);
                Record::Other
            }
            _ => return Err(Malformed),
        })
    }
}

/// Reads what the metadata of both layouts starts with, and returns the ticks in a second.
fn metadata_head(input: &mut Cursor<'_>) -> Result<u64, Malformed> {
    let (ticks_per_second, _ticks, _utc) = (input.varint()?, input.varint()?, input.varint()?);
    let (_buffer_bytes, wrappers) = (input.varint()?, input.u8()?);
    let sound = ticks_per_second != 0 && u64::from(wrappers) == WRAPPERS;
    sound.then_some(ticks_per_second).ok_or(Malformed)
}

fn release_callstack(kind: Kind, mut payload: Cursor<'_>) -> Result<Callstack, Malformed> {
    let [_reserved, slot, count] = payload.array()?;
    callstack(&mut payload, kind, slot, count, kind == Kind::StateMachine)
}

fn preview_callstack(input: &mut Cursor<'_>) -> Result<Callstack, Malformed> {
    const CACHED: u8 = 0x80;
    let [kind, _reserved, count] = input.array()?;
    let kind = match kind & !CACHED {
        1 => Kind::StateMachine,
        2 => Kind::RuntimeAsync,
        _ => return Err(Malformed),
    };
    callstack(input, kind, 0, count, true)
}

fn callstack(
    input: &mut Cursor<'_>,
    kind: Kind,
    slot: u8,
    count: u8,
    has_states: bool,
) -> Result<Callstack, Malformed> {
    let context = ContextId(input.varint()?);
    let mut frames = Vec::with_capacity(count.into());
    let mut address = 0u64;
    for index in 0..count {
        address = match index {
            0 => input.varint()?,
            _ => address.wrapping_add_signed(input.zigzag()?),
        };
        let state = if has_states { input.zigzag()? } else { 0 };
        let state = state.try_into().map_err(|_| Malformed)?;
        frames.push(Continuation { address, state });
    }
    Ok(Callstack {
        kind,
        context,
        slot,
        frames: frames.into(),
    })
}
