//! The kernel's part of the pool: an array of mappable arrays, which are made as the pool fills.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use aya::maps::MapType;
use memmap2::MmapMut;

use crate::abi::SEGMENT_WORDS;
use crate::loader::calls::{self, NewMap};

const SEGMENT_BYTES: usize = SEGMENT_WORDS as usize * 4;
pub const MAPPABLE: u32 = 1 << 10;

#[derive(Debug)]
pub struct Segments {
    list: Arc<OwnedFd>,
    count: u32,
}

impl Segments {
    pub fn new(list: OwnedFd) -> Self {
        let list = list.into();
        Self { list, count: 0 }
    }

    /// Makes the first `words` of `pool` the kernel's too. What is new of them is zero afterwards.
    pub fn cover(&mut self, pool: &mut MmapMut, words: u32) -> io::Result<()> {
        while self.count < words.div_ceil(SEGMENT_WORDS) {
            let segment = NewMap {
                kind: MapType::Array as u32,
                key_bytes: 4,
                value_bytes: SEGMENT_BYTES as u32,
                entries: 1,
                flags: MAPPABLE,
                name: calls::short_name("pool_segment"),
                ..Default::default()
            }
            .create()?;
            let place = &mut pool[self.count as usize * SEGMENT_BYTES..][..SEGMENT_BYTES];
            map_over(place, &segment)?;
            self.append(segment)?;
            self.count += 1;
        }
        Ok(())
    }

    /// The update takes effect at once, but then waits for all running programs, for tens of
    /// milliseconds. That is left to a thread.
    fn append(&self, segment: OwnedFd) -> io::Result<()> {
        let (list, index) = (Arc::clone(&self.list), self.count);
        // SAFETY: the elements of a map of maps are set by their descriptors.
        let set = move || unsafe {
            calls::set_element(list.as_fd(), index, &segment.as_raw_fd().to_ne_bytes())
        };
        let update = std::thread::Builder::new().name("pool".into()).spawn(set)?;
        let (key, mut id) = (index.to_ne_bytes(), [0; 4]);
        // SAFETY: such an element is read as the id of its map.
        while !unsafe { calls::look_up(self.list.as_fd(), key.as_ptr(), id.as_mut_ptr()) } {
            if update.is_finished() {
                return update.join().expect("it does not panic");
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    }
}

/// `place` is whole pages of a mapping.
fn map_over(place: &mut [u8], segment: &OwnedFd) -> io::Result<()> {
    let (at, length) = (place.as_mut_ptr().cast(), place.len());
    let map = |flags, file| {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: these bytes are borrowed for writing, and the BPF programs only read them.
        unsafe { libc::mmap(at, length, access, flags | libc::MAP_FIXED, file, 0) == at }
    };
    if map(libc::MAP_SHARED, segment.as_raw_fd()) {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    // The attempt may have left a hole.
    map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
    Err(error)
}
