//! A flame graph that zooms and searches in a browser.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use rustc_hash::FxBuildHasher;

use super::{Shown, diff, folded};
use crate::console::printable;
use crate::profile::{Frame, Kind, Profile};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="10" y="35" font-family="sans-serif">No samples: the target spent no such time while it was recorded.</text>
</svg>"#;

pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let Shown { profile, about, .. } = shown;
    let lines = profile.view.lines;
    let stacks: Vec<_> = match shown.base {
        Some(base) => changes(&base.profile, profile),
        None => (folded::fold(profile).into_iter())
            .map(|(stack, count)| format!("{stack} {count}"))
            .collect(),
    };
    if stacks.is_empty() {
        return writeln!(to, "{EMPTY}");
    }
    let mut colours = PaletteMap::default();
    // The box of all samples has no name.
    colours.insert("", colour(&Frame::bare("", Kind::Marker)));
    for frame in profile.frames() {
        colours.insert(folded::label(frame, lines), colour(frame));
    }
    let mut options = Options::default();
    options.title = printable(&about.title);
    let subtitle = match &profile.notes[..] {
        _ if shown.base.is_some() => "Widths are of the newer profile; red has a larger share of it than of the older one, and blue a smaller".into(),
        [only] => format!("{}; {only}", about.summary),
        _ => about.summary.clone(),
    };
    options.subtitle = Some(printable(&subtitle));
    if about.scale.mode.has_waits() {
        options.count_name = "µs".into();
    }
    options.palette_map = Some(&mut colours);
    // The end of a path names the function.
    options.text_truncate_direction = TextTruncateDirection::Left;
    from_lines(&mut options, stacks.iter().map(String::as_str), to)
}

/// The older weights are scaled to the newer total, since recordings differ in length.
fn changes(before: &Profile, after: &Profile) -> Vec<String> {
    let factor = after.total() as f64 / before.total().max(1) as f64;
    let stacks = diff::fold(before, after).into_iter();
    let stacks = stacks.filter(|_| after.total() > 0);
    let line = |(stack, [old, new]): (String, [u64; 2])| {
        format!("{stack} {} {new}", (old as f64 * factor).round() as u64)
    };
    stacks.map(line).collect()
}

/// The hue tells the kind; the shade, which follows the name, tells neighbours apart.
fn colour(frame: &Frame) -> Color {
    let shade = (FxBuildHasher.hash_one(&frame.name) % 50) as u8;
    match frame.kind {
        Kind::Native => Color::new(245, 150 + shade, 70 + shade / 2),
        Kind::Managed => Color::new(110 + shade, 200 + shade / 2, 120 + shade / 2),
        Kind::Kernel => Color::new(120 + shade, 170 + shade / 2, 235),
        Kind::Marker => Color::new(200, 200, 200),
    }
}
