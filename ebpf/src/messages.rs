//! Puts the BPF program's messages together into events.

use std::collections::HashMap;

use zerocopy::FromBytes;

use crate::abi::{self, Envelope, SampleHeader, Walk};
use crate::{End, Event, Evidence, Image, Pid, Sample, UnfinishedWalk};

#[derive(Debug, Default)]
pub struct Assembler {
    /// By CPU: the time of the sample that is on its way, and its walk.
    walks: HashMap<u32, (u64, Box<UnfinishedWalk>)>,
}

impl Assembler {
    /// Returns the event that `message` completes.
    pub fn take(&mut self, message: &[u8]) -> Option<Event> {
        let (Envelope { kind, cpu, time }, body) = Envelope::read_from_prefix(message).ok()?;
        match kind {
            abi::MESSAGE_WALK => {
                let walk = UnfinishedWalk::new(Walk::read_from_bytes(body).ok()?);
                self.walks.insert(cpu, (time, Box::new(walk)));
                None
            }
            abi::MESSAGE_PAGE => {
                let (address, bytes) = u64::read_from_prefix(body).ok()?;
                let (_, walk) = self.walks.get_mut(&cpu).filter(|(at, _)| *at == time)?;
                walk.add_memory(address, bytes.get(..abi::PAGE_BYTES)?);
                None
            }
            abi::MESSAGE_SAMPLE => {
                let walk = self.walks.remove(&cpu).filter(|(at, _)| *at == time);
                sample(time, body, walk.map(|(_, walk)| walk)).map(Event::Sample)
            }
            abi::MESSAGE_RETURN => {
                let absence = abi::Absence::read_from_bytes(body).ok()?;
                Some(Event::Returned(absence.id(), time))
            }
            _ => None,
        }
    }
}

pub fn sample(time: u64, body: &[u8], unfinished: Option<Box<UnfinishedWalk>>) -> Option<Sample> {
    let (header, words) = SampleHeader::read_from_prefix(body).ok()?;
    let words = <[u64]>::ref_from_bytes(words).ok()?;
    let (kernel, words) = words.split_at_checked(header.kernel_frames.into())?;
    let (user, words) = words.split_at_checked(header.user_frames.into())?;
    // The kernel gives return addresses for all but the interrupted frame.
    let kernel = kernel.iter().enumerate();
    let kernel = kernel.map(|(depth, address)| address.wrapping_sub((depth > 0).into()));
    Some(Sample {
        time,
        process: Pid(header.process),
        thread: Pid(header.thread),
        own_thread: header.own_thread,
        image: Image(header.image),
        serial: header.serial,
        kernel: kernel.collect(),
        user: user.to_vec(),
        end: End::from_number(header.end),
        guessed: header.walk_flags & abi::WALK_GUESSED != 0,
        in_stub: header.walk_flags & abi::WALK_FROM_STUB != 0,
        evidence: evidence(header.evidence, words.get(..header.evidence_words.into())?),
        absence: header.absence.parse(header.cost),
        unfinished,
    })
}

fn evidence(kind: u16, words: &[u64]) -> Evidence {
    match (kind, words) {
        (abi::EVIDENCE_IDLE, _) => Evidence::Idle,
        (abi::EVIDENCE_LANE, &[index, head]) => Evidence::Lane {
            index: index as u32,
            head,
        },
        (abi::EVIDENCE_DISPATCH, &[origin_and_depth, ref chain @ .., cut]) => {
            Evidence::Dispatcher {
                origin: origin_and_depth as u32,
                depth: (origin_and_depth >> 32) as u32,
                chain: chain.to_vec(),
                cut: cut != 0,
            }
        }
        (abi::EVIDENCE_HEAP, _) => Evidence::Heap(words.to_vec()),
        _ => Evidence::None,
    }
}
