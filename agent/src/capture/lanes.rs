//! Reads the lanes of one ring, each up to where a sample of its thread was taken.

use awaitscope_protocol::{Lane, LaneReader, Records, Ring};
use awaitscope_stitch::{ThreadState, Waits};

use super::allowance::{Allowance, shortage};
use super::ring_file::RingFile;

/// In the unit of an [`Allowance`].
pub const WORK_PER_BYTE: usize = 3;
pub const WORK_PER_LANE: usize = 20;
pub const WORK_PER_READ: usize = 500;
/// For the dispatchers of all threads. It is twice what 2,048 chains of full length take.
const MOST_BYTES: usize = 32 << 20;
const MOST_KEPT_COPY: usize = 1 << 20;

#[derive(Default)]
struct Follower {
    reader: LaneReader,
    thread: ThreadState,
    /// No sample that is still to come is from before this position.
    settled: u64,
}

pub struct Lanes {
    followers: Vec<Follower>,
    copy: Vec<u8>,
    /// What the followers' threads hold.
    bytes: usize,
    /// The lane at which the allowance has run out.
    stopped_at: Option<usize>,
    /// Something made no sense, and only a sync point can mend that.
    pub confused: bool,
}

impl Lanes {
    /// Passes over all that has been written so far.
    pub fn at_heads(ring: Ring<'_>) -> Self {
        let follower = |lane| {
            let reader = LaneReader::at_head(lane);
            Follower {
                settled: reader.position(),
                reader,
                thread: ThreadState::default(),
            }
        };
        Self {
            followers: ring.used_lanes().map(follower).collect(),
            copy: Vec::new(),
            bytes: 0,
            stopped_at: None,
            confused: false,
        }
    }

    /// Whether the last [`catch_up`](Self::catch_up) has left records unread.
    pub fn is_behind(&self) -> bool {
        self.stopped_at.is_some()
    }

    /// Call before the sampler is drained: its samples then are all that can refer to less than this.
    pub fn note_heads(&mut self, ring: Ring<'_>, allowance: &mut Allowance) {
        for lane in ring.used_lanes() {
            follower_of(&mut self.followers, lane).settled = lane.head();
        }
        allowance.spend(self.followers.len() * WORK_PER_LANE);
    }

    /// Reads on to the noted heads. Returns the largest share of a lane that this took.
    pub fn catch_up(
        &mut self,
        file: &RingFile,
        mut waits: Option<&mut Waits>,
        allowance: &mut Allowance,
    ) -> f64 {
        let (first, mut fullest) = (self.stopped_at.take().unwrap_or(0), 0.0_f64);
        for index in (first..self.followers.len()).chain(0..first) {
            if !allowance.may_work() {
                self.stopped_at = Some(index);
                // If this call has used it up, shorter ticks may do.
                return if index == first { 0.0 } else { 1.0 };
            }
            let Some(lane) = file.ring().lane(index as u32) else {
                continue;
            };
            let follower = &self.followers[index];
            let unread = lane.head().saturating_sub(follower.reader.position());
            if unread <= file.lane_bytes() {
                fullest = fullest.max(unread as f64 / file.lane_bytes() as f64);
            }
            let settled = follower.settled;
            self.thread_at(file, lane, settled, waits.as_deref_mut(), allowance);
        }
        fullest
    }

    /// The state of the lane's thread at `position`, unless the reader is past it or may not go on.
    pub fn thread_at(
        &mut self,
        file: &RingFile,
        lane: Lane<'_>,
        position: u64,
        mut waits: Option<&mut Waits>,
        allowance: &mut Allowance,
    ) -> Option<&ThreadState> {
        let Follower { reader, thread, .. } = follower_of(&mut self.followers, lane);
        if position == reader.position() {
            return Some(thread);
        }
        if position < reader.position() || !allowance.may_work() {
            return None;
        }
        let is_read = (file.read_lane(lane, reader, position, &mut self.copy)).is_ok();
        let held = thread.bytes();
        let decoded = Records::new(&self.copy).visit(
            #[inline(always)]
            |record| {
                thread.apply(record);
                if let Some(waits) = &mut waits {
                    waits.apply(record);
                }
            },
        );
        let of_waits = waits.map_or(0, Waits::take_work);
        allowance.spend(WORK_PER_READ + self.copy.len() * WORK_PER_BYTE + of_waits);
        self.copy.clear();
        self.copy.shrink_to(MOST_KEPT_COPY);
        self.bytes -= held;
        if !is_read || decoded.is_err() || self.bytes + thread.bytes() > MOST_BYTES / shortage() {
            *thread = ThreadState::default();
            self.confused = true;
        }
        self.bytes += thread.bytes();
        Some(thread)
    }
}

/// A lane that had no owner when the lease began starts at 0.
fn follower_of<'a>(followers: &'a mut Vec<Follower>, lane: Lane<'_>) -> &'a mut Follower {
    let index = lane.index() as usize;
    if followers.len() <= index {
        followers.resize_with(index + 1, Follower::default);
    }
    &mut followers[index]
}
