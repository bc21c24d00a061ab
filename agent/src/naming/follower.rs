//! How a capture on disk, or the live view, keeps up with a profile that grows.

use std::time::Duration;

use crate::profile::{Profile, Sample};
use crate::stats::Stats;

/// How far the recording has got.
pub struct Progress {
    pub duration: Duration,
    /// They count the samples that were sent before.
    pub stats: Stats,
}

pub struct News {
    pub samples: Vec<Sample>,
    /// Samples whose JIT may still name more of their frames, in numbered groups.
    pub drafts: Vec<(u32, Vec<Sample>)>,
    /// The groups that `samples` now replaces.
    pub settled: Vec<u32>,
    /// `None` for the last news.
    pub progress: Option<Progress>,
}

/// It runs on the naming thread.
pub trait Follower: Send {
    fn follow(&mut self, profile: &Profile, news: News);
}
