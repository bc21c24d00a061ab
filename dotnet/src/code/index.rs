//! Bodies by address and time. Each page of addresses lists the bodies that ever touched it.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Code;
use super::events::Sighting;

const PAGE_BITS: u32 = 11;
/// A page that is reused more often than this forgets its oldest bodies.
const MAX_STAYS_IN_A_PAGE: usize = 2048;

#[derive(Debug)]
struct Stay {
    addresses: Range<u64>,
    times: Range<u64>,
    /// The latest event about it. Events of different threads come out of order.
    seen: u64,
    /// Its unload is all that is known, so its load can still be on the way.
    lacks_start: bool,
    code: Arc<Code>,
}

#[derive(Debug, Default)]
pub struct Index {
    pages: FxHashMap<u64, Vec<Stay>>,
}

pub fn pages(addresses: Range<u64>) -> RangeInclusive<u64> {
    addresses.start >> PAGE_BITS..=addresses.end.saturating_sub(1) >> PAGE_BITS
}

impl Index {
    fn stays(&self, page: u64) -> impl Iterator<Item = &Stay> {
        self.pages.get(&page).into_iter().flatten()
    }

    pub fn at(&self, address: u64, time: u64) -> Option<&Arc<Code>> {
        self.stays(address >> PAGE_BITS)
            .filter(|stay| stay.addresses.contains(&address) && stay.times.contains(&time))
            // Listed code claims all of the past, so what is known more closely comes first.
            .max_by_key(|stay| (stay.times.start, Reverse(stay.times.end)))
            .map(|stay| &stay.code)
    }

    /// The body that an earlier event has told of, if `code` is the same.
    pub fn find(&self, code: &Code) -> Option<&Arc<Code>> {
        self.stays(code.start >> PAGE_BITS)
            .find(|stay| stay.addresses.start == code.start && stay.code.same_body(code))
            .map(|stay| &stay.code)
    }

    pub fn any_starts_in(&self, addresses: Range<u64>) -> bool {
        let mut stays = pages(addresses.clone()).flat_map(|page| self.stays(page));
        stays.any(|stay| addresses.contains(&stay.addresses.start))
    }

    pub fn note(&mut self, code: &Arc<Code>, sighting: Sighting, time: u64) {
        let addresses = code.start..code.end();
        let start = if sighting == Sighting::Loaded {
            time
        } else {
            0
        };
        let end = if sighting == Sighting::Unloaded {
            time
        } else {
            u64::MAX
        };
        for page in pages(addresses.clone()) {
            let stays = self.pages.entry(page).or_default();
            let mut known = false;
            for stay in stays.iter_mut() {
                if stay.addresses.end <= addresses.start || addresses.end <= stay.addresses.start {
                    continue;
                }
                let is_news = stay.seen <= time;
                if Arc::ptr_eq(&stay.code, code) {
                    known = true;
                    if sighting == Sighting::Loaded {
                        let is_first = stay.lacks_start && !is_news;
                        if is_first || time < stay.times.start {
                            stay.times.start = time;
                        }
                    }
                    stay.lacks_start = false;
                    if is_news {
                        (stay.times.end, stay.seen) = (end, time);
                    }
                } else if is_news {
                    // Its unload was dropped, or is still on the way.
                    stay.times.end = stay.times.end.min(time);
                }
            }
            if !known {
                if stays.len() == MAX_STAYS_IN_A_PAGE {
                    let oldest = (0..stays.len()).min_by_key(|&index| stays[index].times.end);
                    stays.swap_remove(oldest.unwrap_or(0));
                }
                stays.push(Stay {
                    addresses: addresses.clone(),
                    times: start..end,
                    seen: time,
                    lacks_start: sighting == Sighting::Unloaded,
                    code: code.clone(),
                });
            }
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.pages.retain(|_, stays| {
            stays.retain(|stay| stay.times.end > time);
            !stays.is_empty()
        });
    }

    /// Each body, once for each page that has it.
    pub fn held(&self) -> impl Iterator<Item = &Arc<Code>> {
        self.pages.values().flatten().map(|stay| &stay.code)
    }

    /// Every body, once.
    pub fn bodies(&self) -> impl Iterator<Item = &Arc<Code>> {
        self.pages.iter().flat_map(|(&page, stays)| {
            let starts_here = move |stay: &&Stay| stay.addresses.start >> PAGE_BITS == page;
            stays.iter().filter(starts_here).map(|stay| &stay.code)
        })
    }
}
