//! Reads the lanes of one ring, each up to where a sample of its thread was taken.

use awaitscope_protocol::{Lane, LaneReader, Records, Ring};
use awaitscope_stitch::{ThreadState, Waits};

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
            confused: false,
        }
    }

    /// Call before the sampler is drained: its samples then are all that can refer to less than this.
    pub fn note_heads(&mut self, ring: Ring<'_>) {
        for lane in ring.used_lanes() {
            follower_of(&mut self.followers, lane).settled = lane.head();
        }
    }

    /// Reads on to the noted heads. Returns the largest share of a lane that this took.
    pub fn catch_up(&mut self, ring: Ring<'_>, mut waits: Option<&mut Waits>) -> f64 {
        let mut fullest: f64 = 0.0;
        for lane in ring.used_lanes() {
            let follower = follower_of(&mut self.followers, lane);
            let unread = lane.head().saturating_sub(follower.reader.position());
            fullest = fullest.max(unread as f64 / lane.capacity() as f64);
            let settled = follower.settled;
            self.thread_at(lane, settled, waits.as_deref_mut());
        }
        fullest
    }

    /// The state of the lane's thread at `position`, unless the reader is already past it.
    pub fn thread_at(
        &mut self,
        lane: Lane<'_>,
        position: u64,
        mut waits: Option<&mut Waits>,
    ) -> Option<&ThreadState> {
        let Follower { reader, thread, .. } = follower_of(&mut self.followers, lane);
        if position < reader.position() {
            return None;
        }
        let is_read = reader.read_until(lane, position, &mut self.copy).is_ok();
        let decoded = Records::new(&self.copy).visit(
            #[inline(always)]
            |record| {
                thread.apply(record);
                if let Some(waits) = &mut waits {
                    waits.apply(record);
                }
            },
        );
        if !is_read || decoded.is_err() {
            thread.gap();
            self.confused = true;
        }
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
