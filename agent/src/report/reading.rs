//! Adds up the inputs of one report: captures, and what perf or a runtime has sampled.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};

use super::input::{Input, Inputs};
use super::{nettrace_alone, sampled};
use crate::cli::{Mode, Report, Stacks};
use crate::console;
use crate::output::Recording;
use crate::profile::{About, Detail, Profile, Recorded, Room};
use crate::saved::Saved;
use crate::saved::container::Damage;
use crate::spent::Scale;
use crate::stats::Stats;

/// What is known of one input's recording, beside its samples.
pub struct Part {
    /// What follows "CPU time".
    pub title: String,
    pub start: SystemTime,
    pub duration: Duration,
    pub stats: Stats,
}

/// With `scale`, its weights are comparable with those of another report.
pub fn read(
    mut inputs: Inputs,
    arguments: &Report,
    detail: Detail,
    scale: Option<Scale>,
) -> Result<Recording> {
    let (results, files) = (&arguments.results, std::mem::take(&mut inputs.captures));
    let captures = files.iter().map(open).collect::<Result<Vec<_>>>()?;
    let scale = scale.unwrap_or_else(|| Scale {
        mode: (results.mode.or(captures.first().map(|it| it.recorded.mode))).unwrap_or_default(),
        period: Duration::ZERO,
    });
    let spellings = results.outputs.iter().map(|it| it.format.spelling());
    let mut profile = (Profile::new(results.view, scale, detail)
        .filtered(arguments.filter.clone()))
    .within(Room::alone(spellings.max().unwrap_or_default()));
    let sampled = inputs.has_samples().then_some(profile.recorded);
    let all = captures.iter().map(|it| it.recorded).chain(sampled);
    profile.recorded = all.reduce(Recorded::and).unwrap_or(profile.recorded);

    let mut parts = Vec::new();
    for (file, capture) in files.iter().zip(&captures) {
        parts.push(add_capture(file, capture, arguments, &mut profile)?);
    }
    if sampled.is_some() {
        let part;
        (profile, part) = match inputs.perf.is_none() && inputs.events.is_empty() {
            true => nettrace_alone::read(&inputs, &results.debug, profile)?,
            false => sampled::read(&inputs, &results.debug, profile)?,
        };
        parts.push(part);
    }
    Ok(finish(profile, parts, arguments))
}

fn open(file: &Input) -> Result<Saved<'_>> {
    let saved = Saved::open(&file.bytes).ok().flatten();
    saved.ok_or_else(|| anyhow!("{} has changed meanwhile; try again", file.path.display()))
}

fn add_capture(
    file: &Input,
    capture: &Saved<'_>,
    arguments: &Report,
    profile: &mut Profile,
) -> Result<Part> {
    let (name, Recorded { mode, stacks }) = (file.path.display(), capture.recorded);
    let wanted = profile.scale.mode;
    ensure!(
        mode == wanted || mode == Mode::Wall,
        "{name} was recorded with --mode {mode}, so it cannot show --mode {wanted}; report with --mode {mode}, or record with --mode wall"
    );
    if stacks == Stacks::Physical && profile.view.stacks == Stacks::Logical {
        console::warn(format_args!(
            "{name} was recorded with --stacks physical, so it has no async callers; record without that"
        ));
    }
    let outcome = capture.read_into(profile);
    if let Some(damage) = outcome.damage {
        ensure!(damage != Damage::TooLarge, "{name} {damage}");
        console::warn(format_args!("{name} {damage}"));
    }
    // They are not kept by sample, so no filter can tell which belong.
    if !arguments.filter.is_set() {
        profile.saved_worst.add(outcome.worst);
    }
    let mut titles = [Mode::Cpu, Mode::Wait, Mode::Wall].into_iter();
    let title = titles.find_map(|mode| capture.title.strip_prefix(mode.title()));
    Ok(Part {
        title: title.unwrap_or(&capture.title).trim_start().into(),
        start: capture.start,
        duration: outcome.duration,
        stats: outcome.stats,
    })
}

fn finish(profile: Profile, parts: Vec<Part>, arguments: &Report) -> Recording {
    let (start, scale) = (profile.start(), profile.scale);
    let end = |part: &Part| {
        let offset = part.start.duration_since(start).unwrap_or_default();
        offset.saturating_add(part.duration)
    };
    let mut stats = Stats::new(scale.mode);
    parts.iter().for_each(|part| stats.add(&part.stats));
    let mut title = format!("{} {}", scale.mode.title(), parts[0].title);
    if parts.len() > 1 {
        title += &format!(", and {} more", parts.len() - 1);
    }
    let mut summary = format!("{:.1} s: {}", stats.seconds, stats.summary());
    if arguments.filter.is_set() {
        summary += &selection(&profile, arguments, &mut stats);
    }
    if scale.mode.has_cpu()
        && parts
            .iter()
            .any(|it| it.stats.frequency != parts[0].stats.frequency)
    {
        stats.frequency = (1.0 / scale.period.as_secs_f64()).round() as u32;
        console::say(format_args!(
            "note: the inputs were sampled at different rates, and are all weighed as if at {} Hz",
            stats.frequency
        ));
    }
    let about = About {
        title,
        summary,
        start,
        duration: parts.iter().map(end).max().unwrap_or_default(),
        scale,
    };
    Recording::new(profile, about, stats)
}

/// What the summary says of the filters.
fn selection(profile: &Profile, arguments: &Report, stats: &mut Stats) -> String {
    let (kept, scale) = (profile.total(), profile.scale);
    stats.selected = Some(scale.shown(kept));
    if kept == 0 && profile.filtered_out > 0 {
        console::warn(
            "nothing passes the filters; report without them to see the names and times that there are",
        );
    }
    if scale.mode.has_waits() && arguments.filter.has_times() {
        console::say(
            "note: --from and --to take a wait whole or not at all, by when it was counted",
        );
    }
    let all = kept.saturating_add(profile.filtered_out).max(1);
    format!(
        "; {:.1}% of it passes the filters",
        100.0 * kept as f64 / all as f64
    )
}
