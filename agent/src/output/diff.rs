//! What has changed between two profiles.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::folded;
use crate::profile::{Flags, Kind, Profile};

const MOST_SAID: usize = 5;
/// In points of percent.
const NOTABLE: f64 = 0.5;

/// Each folded stack of either, with its weights before and after.
pub fn fold(before: &Profile, after: &Profile) -> BTreeMap<String, [u64; 2]> {
    let mut both = BTreeMap::<_, [u64; 2]>::new();
    for (side, profile) in [before, after].into_iter().enumerate() {
        for (stack, weight) in folded::fold(profile) {
            both.entry(stack).or_default()[side] = weight;
        }
    }
    both
}

/// For the summary: the app's functions whose share of the profile has changed most.
pub fn lines(before: &Profile, after: &Profile) -> Vec<String> {
    let mut both = BTreeMap::<_, [f64; 2]>::new();
    for (side, profile) in [before, after].into_iter().enumerate() {
        for (name, share) in shares(profile) {
            both.entry(name).or_default()[side] = share;
        }
    }
    let change = |[before, after]: [f64; 2]| after - before;
    let mut changed = Vec::from_iter(both.into_iter().filter(|it| change(it.1).abs() >= NOTABLE));
    changed.sort_by(|one, other| change(other.1).abs().total_cmp(&change(one.1).abs()));
    let title = match changed.is_empty() {
        true => format!("No function's share has changed by {NOTABLE} points."),
        false => "Largest changes in the share of a function, with all that it calls:".into(),
    };
    let lines = changed.iter().take(MOST_SAID).map(|(name, shares)| {
        let ([before, after], change) = (shares, change(*shares));
        format!("  {change:+5.1} points, {before:.1}% to {after:.1}%: {name}")
    });
    std::iter::once(title).chain(lines).collect()
}

/// In percent. Without any of the app's own, those of all functions.
fn shares(profile: &Profile) -> FxHashMap<&Arc<str>, f64> {
    let is_own = |flags: Flags, kind| !flags.has(Flags::LIBRARY) && kind != Kind::Marker;
    let has_own = (profile.nodes()).any(|it| is_own(it.flags, profile.frame(it.frame).kind));
    let (total, mut shares) = (profile.total() as f64, FxHashMap::default());
    for (_, stack, weight) in profile.totals() {
        let frames = (profile.tree.upwards(stack)).map(|it| (it.flags, profile.frame(it.frame)));
        let frames = frames.filter(|(flags, frame)| !has_own || is_own(*flags, frame.kind));
        let mut names = Vec::from_iter(frames.map(|(_, frame)| &frame.name));
        names.sort_unstable();
        names.dedup();
        for name in names {
            *shares.entry(name).or_default() += 100.0 * weight as f64 / total;
        }
    }
    shares
}
