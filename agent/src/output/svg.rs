//! A flame graph that zooms and searches in a browser.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use rustc_hash::FxBuildHasher;

use super::folded;
use crate::console::printable;
use crate::profile::{About, Frame, Kind, Profile};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="10" y="35" font-family="sans-serif">No samples: the target spent no such time while it was recorded.</text>
</svg>"#;

pub fn write(profile: &Profile, about: &About, lines: bool, to: &mut dyn Write) -> io::Result<()> {
    let stacks = folded::fold(profile, about.scale, lines).into_iter();
    let stacks: Vec<_> = stacks
        .map(|(stack, count)| format!("{stack} {count}"))
        .collect();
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
    options.subtitle = Some(match &profile.notes[..] {
        [only] => format!("{}; {only}", about.summary),
        _ => about.summary.clone(),
    });
    if about.scale.mode.has_waits() {
        options.count_name = "µs".into();
    }
    options.palette_map = Some(&mut colours);
    // The end of a path names the function.
    options.text_truncate_direction = TextTruncateDirection::Left;
    from_lines(&mut options, stacks.iter().map(String::as_str), to)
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
