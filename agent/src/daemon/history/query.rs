//! Makes one profile of a time in the history.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Content;
use crate::cli::{Mode, View};
use crate::console::cause;
use crate::output::Recording;
use crate::profile::{About, Detail, Filter, Profile, Room};
use crate::saved::Saved;
use crate::saved::container::Damage;
use crate::spent::Scale;
use crate::stats::Stats;

pub struct Query {
    pub from: SystemTime,
    pub to: SystemTime,
    pub filter: Filter,
    pub view: View,
    pub scale: Scale,
    pub detail: Detail,
    pub room: Room,
}

/// The range has too many stacks or samples.
pub struct TooLarge;

impl Query {
    /// What cannot be read of `captures` is told in the profile's notes.
    pub fn answer(
        mut self,
        captures: Vec<(Content, Option<SystemTime>)>,
    ) -> Result<Recording, TooLarge> {
        let profile = Profile::new(self.view, self.scale, self.detail);
        let mut profile =
            (profile.filtered(self.filter.clone())).within(std::mem::take(&mut self.room));
        let (mut stats, mut recorded) = (Stats::new(self.scale.mode), None);
        for (content, start) in captures {
            let problem = match self.add((&content, start), &mut profile, &mut stats, &mut recorded)
            {
                Ok(None | Some(Damage::Unfinished)) => continue,
                Ok(Some(Damage::TooLarge)) => return Err(TooLarge),
                Ok(Some(damage)) => damage.to_string(),
                Err(problem) => problem,
            };
            let name = match &content {
                Content::File(path) => path.file_name().unwrap_or_default().display().to_string(),
                Content::Memory(_) => "a capture".into(),
            };
            profile.notes.push(format!("{name} {problem}"));
        }
        profile.notes.sort();
        profile.notes.dedup();
        profile.recorded = recorded.unwrap_or(profile.recorded);
        profile.move_start(self.from);
        let duration = self.to.duration_since(self.from).unwrap_or_default();
        let selected = self.scale.shown(profile.total());
        stats.selected = Some(selected);
        stats.frequency = (1.0 / self.scale.period.as_secs_f64()).round() as u32;
        let unit = match self.scale.mode {
            Mode::Cpu => "samples",
            Mode::Wait | Mode::Wall => "µs",
        };
        let about = About {
            title: format!(
                "{} from {}",
                self.scale.mode.title(),
                humantime::format_rfc3339_seconds(self.from)
            ),
            summary: format!(
                "{:.1} s: {selected} {unit}. All targets, in the {:.0} s of history around it: {}",
                duration.as_secs_f64(),
                stats.seconds,
                stats.summary()
            ),
            start: self.from,
            duration,
            scale: self.scale,
        };
        Ok(Recording::new(profile, about, stats))
    }

    fn add(
        &self,
        (content, start): (&Content, Option<SystemTime>),
        profile: &mut Profile,
        stats: &mut Stats,
        recorded: &mut Option<crate::profile::Recorded>,
    ) -> Result<Option<Damage>, String> {
        let bytes = match content {
            Content::Memory(bytes) => Arc::clone(bytes),
            Content::File(path) => Arc::new(
                std::fs::read(path).map_err(|it| format!("cannot be read: {}", cause(&it)))?,
            ),
        };
        let saved = Saved::open(&bytes).map_err(|error| error.to_string())?;
        let mut saved = saved.ok_or("has no profile")?;
        saved.start = start.unwrap_or(saved.start);
        let (mode, wanted) = (saved.recorded.mode, self.scale.mode);
        if mode != wanted && mode != Mode::Wall {
            return Err(format!(
                "is left out: it has mode {mode}, which cannot show {wanted}"
            ));
        }
        let since_start =
            |time: SystemTime| time.duration_since(saved.start).unwrap_or(Duration::ZERO);
        profile.filter_times(since_start(self.from), since_start(self.to));
        let outcome = saved.read_into(profile);
        stats.add(&outcome.stats);
        *recorded = Some(recorded.map_or(saved.recorded, |it| it.and(saved.recorded)));
        Ok(outcome.damage)
    }
}
