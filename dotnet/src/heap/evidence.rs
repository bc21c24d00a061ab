//! Decodes what the BPF program has read. `ebpf/bpf/dotnet/abi.h` gives the format.
//!
//! The words can stop anywhere, because a sample has only so much room.

use super::records::TypeHandle;

const UNHINTED: u8 = 0;
const SEARCHED: u8 = 1;
const CANDIDATE: u8 = 2;
const SIGHTING: u8 = 3;
const CHAIN: u8 = 4;
const OBJECT: u8 = 5;
const CONTINUATION: u8 = 6;
const END: u8 = 7;
const MOVING: u8 = 8;

const NO_STATE: u32 = 0x8000_0000;
/// In place of an offset: the word is what the candidate's last field refers to.
pub const HELD: u32 = 0xffff;

#[derive(Debug, Default)]
pub struct Evidence<'a> {
    pub moving: bool,
    pub unhinted: Vec<usize>,
    /// The frames before this one have been searched, as far as their hints asked.
    pub searched: usize,
    pub candidates: Vec<Candidate<'a>>,
}

/// A task or box that the stack points at.
#[derive(Debug)]
pub struct Candidate<'a> {
    pub of_type: TypeHandle,
    pub shape_known: bool,
    pub runs_delegate: bool,
    /// The frames that point at it, each with the offset.
    pub sightings: Vec<(usize, u32)>,
    /// It and its waiters.
    pub chain: Vec<Link<'a>>,
    pub end: End,
}

#[derive(Debug)]
pub enum Link<'a> {
    Object(Object<'a>),
    Continuation(Continuation),
}

#[derive(Debug)]
pub struct Object<'a> {
    pub of_type: TypeHandle,
    pub shape_known: bool,
    pub state: Option<i32>,
    /// The first words of a task whose shape was not known.
    pub raw: &'a [u64],
}

#[derive(Debug)]
pub struct Continuation {
    pub resume: u64,
    pub state: u32,
    /// The frames that point at it.
    pub frames: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    NoWaiter,
    /// The last object has no known way on.
    Other,
    Several,
    Unreadable,
    TooLong,
}

impl<'a> Evidence<'a> {
    pub fn parse(words: &'a [u64]) -> Self {
        let mut evidence = Self::default();
        let (mut rest, mut walked) = (words, None);
        while evidence.take_item(&mut rest, &mut walked).is_some() {}
        evidence
    }

    /// `walked` is the candidate whose chain the items are about.
    fn take_item(&mut self, rest: &mut &'a [u64], walked: &mut Option<usize>) -> Option<()> {
        let item = *rest.split_off_first()?;
        let (small, middle, large) = (
            (item >> 8) as u8,
            usize::from((item >> 16) as u16),
            (item >> 32) as u32,
        );
        match (item as u8, *walked) {
            (MOVING, _) => self.moving = true,
            (UNHINTED, _) => self.unhinted.push(middle),
            (SEARCHED, _) => self.searched = middle,
            (CANDIDATE, None) => self.candidates.push(Candidate {
                of_type: TypeHandle(*rest.split_off_first()?),
                shape_known: small != 0,
                runs_delegate: middle != 0,
                sightings: Vec::new(),
                chain: Vec::new(),
                end: End::TooLong,
            }),
            (SIGHTING, None) => self.candidates.last_mut()?.sightings.push((middle, large)),
            (CHAIN, _) => *walked = Some(middle),
            (OBJECT, Some(at)) => self
                .candidates
                .get_mut(at)?
                .chain
                .push(Link::Object(Object {
                    of_type: TypeHandle(*rest.split_off_first()?),
                    shape_known: small != 0,
                    state: (large != NO_STATE).then_some(large as i32),
                    raw: rest.split_off(..middle)?,
                })),
            (CONTINUATION, Some(at)) => {
                let continuation = Continuation {
                    resume: *rest.split_off_first()?,
                    state: large,
                    frames: Vec::new(),
                };
                self.candidates
                    .get_mut(at)?
                    .chain
                    .push(Link::Continuation(continuation));
            }
            (SIGHTING, Some(at)) => match self.candidates.get_mut(at)?.chain.last_mut()? {
                Link::Continuation(continuation) => continuation.frames.push(middle),
                Link::Object(_) => return None,
            },
            (END, Some(at)) => {
                let ends = [End::NoWaiter, End::Other, End::Several, End::Unreadable];
                self.candidates.get_mut(at)?.end = *ends.get(usize::from(small))?;
            }
            _ => return None,
        }
        Some(())
    }
}

impl Evidence<'_> {
    /// The types whose shapes the BPF program lacked.
    pub fn new_types(&self) -> impl Iterator<Item = TypeHandle> {
        self.candidates.iter().flat_map(|candidate| {
            let waiters = candidate
                .objects()
                .skip(1)
                .map(|object| (object.of_type, object.shape_known));
            let all = waiters.chain([(candidate.of_type, candidate.shape_known)]);
            all.filter_map(|(of_type, known)| (!known).then_some(of_type))
        })
    }
}

impl Candidate<'_> {
    pub fn is_sighted(&self, frame: usize, offset: u32) -> bool {
        self.sightings.contains(&(frame, offset))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object<'_>> {
        self.chain.iter().filter_map(|link| match link {
            Link::Object(object) => Some(object),
            Link::Continuation(_) => None,
        })
    }
}

impl Object<'_> {
    /// The number at `offset` of the raw words.
    pub fn raw_number(&self, offset: u16) -> Option<i32> {
        let word = self.raw.get(usize::from(offset / 8))?;
        Some((word >> (offset % 8 * 8)) as i32)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_words_give_no_more_than_they_hold(items in prop::collection::vec((0..9u64, 0..5u64, 0..3u64, any::<u32>()), 0..60)) {
            let word = |&(tag, small, middle, large)| tag | small << 8 | middle << 16 | u64::from(large) << 32;
            let words: Vec<u64> = items.iter().map(word).collect();
            let evidence = Evidence::parse(&words);
            let links: usize = evidence.candidates.iter().map(|candidate| candidate.chain.len()).sum();
            prop_assert!(2 * (evidence.candidates.len() + links) <= words.len());
        }
    }

    #[test]
    fn a_chain_that_stops_short_is_too_long() {
        let words = [CANDIDATE, 0x70, SEARCHED, CHAIN, OBJECT, 0x70, END].map(u64::from);
        assert_eq!(Evidence::parse(&words).candidates[0].end, End::NoWaiter);
        assert_eq!(Evidence::parse(&words[..6]).candidates[0].end, End::TooLong);
    }
}
