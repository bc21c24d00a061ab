//! The gaps that are worth inferring rules for, with their bytes numbered in one row.

use super::instruction::{Decoder, Flow};
use crate::unwind::gaps::Gap;

/// Tables are compiled while recording.
const MOST_BYTES: usize = 16 << 20;

pub(super) struct Code<'a> {
    /// Each with the number of its first byte.
    gaps: Vec<(Gap<'a>, usize)>,
    pub length: usize,
}

/// A place in a gap.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub address: u64,
    /// The number of its byte.
    pub index: usize,
    /// The whole gap, and how far into it this is.
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Spot<'a> {
    fn first(gap: &Gap<'a>, index: usize) -> Self {
        Self {
            address: gap.address,
            index,
            bytes: gap.bytes,
            at: 0,
        }
    }

    /// `None` at the end of the gap.
    pub fn after(self, length: impl Into<usize>) -> Option<Self> {
        let length = length.into();
        (length < self.rest().len()).then(|| Self {
            address: self.address + length as u64,
            index: self.index + length,
            bytes: self.bytes,
            at: self.at + length,
        })
    }

    pub fn rest(self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// The numbers of the `length` bytes from here, as far as the gap goes.
    pub fn indices(self, length: impl Into<usize>) -> std::ops::Range<usize> {
        self.index..self.index + length.into().min(self.rest().len())
    }

    pub fn flow(self, decoder: &Decoder) -> (u8, Flow) {
        decoder.flow(self.bytes, self.at, self.address)
    }

    /// Each instruction from here to the end of the gap, with its length.
    pub fn onward(self, decoder: &Decoder) -> impl Iterator<Item = (Self, u8, Flow)> {
        let mut next = Some(self);
        std::iter::from_fn(move || {
            let spot = next?;
            let (length, flow) = spot.flow(decoder);
            next = spot.after(length);
            Some((spot, length, flow))
        })
    }

    pub fn skip_padding(self, decoder: &Decoder) -> Option<Self> {
        const MOST_PADDING: usize = 64;
        let mut instructions = self.onward(decoder).take(MOST_PADDING);
        Some(instructions.find(|it| it.2 != Flow::Padding)?.0)
    }
}

impl<'a> Code<'a> {
    pub fn new(mut gaps: Vec<Gap<'a>>, decoder: &Decoder) -> Self {
        gaps.retain(|gap| {
            let mut instructions = Spot::first(gap, 0).onward(decoder);
            instructions.any(|(_, _, flow)| !matches!(flow, Flow::Padding | Flow::Trap))
        });
        // The small gaps, which hold the stubs, are served first.
        gaps.sort_by_key(|gap| gap.bytes.len());
        let mut left = MOST_BYTES;
        for gap in &mut gaps {
            gap.bytes = &gap.bytes[..gap.bytes.len().min(left)];
            left -= gap.bytes.len();
        }
        gaps.retain(|gap| !gap.bytes.is_empty());
        gaps.sort_by_key(|gap| gap.address);
        let mut length = 0;
        let number = |gap: Gap<'a>| {
            length += gap.bytes.len();
            (gap, length - gap.bytes.len())
        };
        let gaps = gaps.into_iter().map(number).collect();
        Self { gaps, length }
    }

    /// The file offset and the first spot of each gap.
    pub fn starts(&self) -> impl Iterator<Item = (u32, Spot<'a>)> {
        (self.gaps.iter()).map(|(gap, index)| (gap.offset, Spot::first(gap, *index)))
    }

    pub fn spot(&self, address: u64) -> Option<Spot<'a>> {
        let after = self.gaps.partition_point(|it| it.0.address <= address);
        let (gap, index) = self.gaps[..after].last()?;
        Spot::first(gap, *index).after(usize::try_from(address - gap.address).ok()?)
    }
}
