//! The samples of one interval, from the capture that holds them.

use crate::cli::{Mode, View};
use crate::profile::{About, Activity, Detail, Profile, Sample};
use crate::saved::Saved;
use crate::spent::Scale;

/// A store shows the two apart, so wall time is sent as both.
pub const MODES: [Mode; 2] = [Mode::Cpu, Mode::Wait];

pub struct Window {
    pub profile: Profile,
    pub about: About,
}

impl Window {
    /// As much as can be read of `capture`.
    pub fn read(capture: &[u8]) -> Option<Self> {
        let saved = Saved::open(capture).ok()??;
        let view = View {
            stacks: saved.recorded.stacks,
            lines: false,
        };
        let scale = Scale {
            mode: saved.recorded.mode,
            ..Scale::default()
        };
        let mut profile = Profile::new(view, scale, Detail::EverySample);
        let duration = saved.read_into(&mut profile).duration;
        profile.sort();
        let about = About {
            title: String::new(),
            summary: String::new(),
            start: saved.start,
            duration,
            scale: profile.scale,
        };
        Some(Self { profile, about })
    }

    pub fn samples(&self) -> u64 {
        let all = MODES.iter().flat_map(|&it| self.profile.weighed_in(it));
        all.fold(0, |sum, (sample, _)| sum.saturating_add(count(sample)))
    }
}

/// What `sample` adds to the counters. A sum of waits is one, however long they were.
pub fn count(sample: &Sample) -> u64 {
    match sample.activity {
        Activity::Cpu => sample.weight,
        _ => 1,
    }
}
