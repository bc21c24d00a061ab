//! The frames inside a record: a count, then addresses as differences, each with a state.

use crate::{MAX_RECORD_FRAMES, Malformed, Sink, varint};

/// One suspended function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// An address inside the function, best at its await. It is not a return address.
    pub address: u64,
    /// Which await the function is at, in the runtime's own numbering.
    pub state: i32,
}

/// Frames, leaf first, as a writer holds them or as a reader found them.
#[derive(Clone, Copy, Debug)]
pub struct Callstack<'a>(Frames<'a>);

/// Iterates over a [`Callstack`].
#[derive(Clone, Copy, Debug)]
pub struct Frames<'a>(Storage<'a>);

#[derive(Clone, Copy, Debug)]
enum Storage<'a> {
    Plain(&'a [Frame]),
    Encoded {
        bytes: &'a [u8],
        left: u8,
        previous: Option<u64>,
    },
}

impl<'a> Callstack<'a> {
    /// No frames.
    pub const EMPTY: Callstack<'static> = Callstack(Frames(Storage::Plain(&[])));

    /// The first [`MAX_RECORD_FRAMES`] of `frames`.
    #[inline]
    pub fn new(frames: &'a [Frame]) -> Self {
        let kept = frames.len().min(MAX_RECORD_FRAMES);
        Self(Frames(Storage::Plain(&frames[..kept])))
    }

    /// How many frames there are.
    #[inline]
    pub fn len(&self) -> usize {
        match self.0.0 {
            Storage::Plain(frames) => frames.len(),
            Storage::Encoded { left, .. } => left.into(),
        }
    }

    /// Whether there are no frames.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The frames, leaf first.
    #[inline]
    pub fn frames(&self) -> Frames<'a> {
        self.0
    }

    pub(crate) fn encode(&self, sink: &mut impl Sink) {
        sink.put(self.len() as u8);
        let mut previous = None;
        for Frame { address, state } in self.frames() {
            let difference = |from| varint::zigzag(address.wrapping_sub(from) as i64);
            varint::put(sink, previous.map_or(address, difference));
            varint::put(sink, varint::zigzag(state.into()));
            previous = Some(address);
        }
    }

    /// Checks every frame now, so that iterating cannot fail later.
    #[inline]
    pub(crate) fn decode(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let left = varint::take_byte(&mut bytes)?;
        let frames = Frames(Storage::Encoded {
            bytes,
            left,
            previous: None,
        });
        for _ in 0..left {
            varint::take(&mut bytes)?;
            // Zigzag maps each i32 to a u32.
            varint::take_u32(&mut bytes)?;
        }
        Ok(Self(frames))
    }
}

impl PartialEq for Callstack<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.frames().eq(other.frames())
    }
}

impl Eq for Callstack<'_> {}

impl Iterator for Frames<'_> {
    type Item = Frame;

    #[inline(always)]
    fn next(&mut self) -> Option<Frame> {
        match &mut self.0 {
            Storage::Plain(frames) => {
                let (first, rest) = frames.split_first()?;
                *frames = rest;
                Some(*first)
            }
            Storage::Encoded {
                bytes,
                left,
                previous,
            } => {
                *left = left.checked_sub(1)?;
                let raw = varint::take(bytes).ok()?;
                let address =
                    previous.map_or(raw, |from| from.wrapping_add_signed(varint::unzigzag(raw)));
                let state = varint::unzigzag(varint::take(bytes).ok()?)
                    .try_into()
                    .ok()?;
                *previous = Some(address);
                Some(Frame { address, state })
            }
        }
    }
}
