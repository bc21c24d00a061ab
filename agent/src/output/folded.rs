//! Folded stacks: one line each, root first, joined by `;`, then the weight.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::console::printable;
use crate::profile::{Frame, Profile};
use crate::spent::Scale;

pub fn write(profile: &Profile, scale: Scale, lines: bool, to: &mut dyn Write) -> io::Result<()> {
    let mut stacks = fold(profile, scale, lines).into_iter();
    stacks.try_for_each(|(stack, count)| writeln!(to, "{stack} {count}"))
}

/// The stacks of all processes together, sorted.
pub fn fold(profile: &Profile, scale: Scale, lines: bool) -> BTreeMap<String, u64> {
    let labels: Vec<_> = profile.frames().map(|frame| label(frame, lines)).collect();
    let mut folded = BTreeMap::new();
    for (_, stack, count) in profile.stacks() {
        let stack: Vec<_> = stack.iter().map(|id| &*labels[id.0 as usize]).collect();
        let total: &mut u64 = folded.entry(stack.join(";")).or_default();
        *total = total.saturating_add(count);
    }
    folded.retain(|_, weight| {
        *weight = scale.shown(*weight);
        *weight > 0
    });
    folded
}

pub fn label(frame: &Frame, lines: bool) -> String {
    let label = match (lines, &frame.file, frame.line) {
        (true, Some(file), Some(line)) => format!("{} ({file}:{line})", frame.name),
        _ => frame.name.to_string(),
    };
    // Array types have one: `[u8; 4]`.
    printable(&label).replace(';', ",")
}

#[cfg(test)]
mod tests {
    use crate::profile::{Frame, Kind, ProcessLabel, Profile};

    #[test]
    fn lines_and_processes_merge_unless_lines_are_asked_for() {
        let mut profile = Profile::default();
        let root = profile.intern(Frame::bare("<[u8; 4]>::a\nb", Kind::Native));
        for (pid, line) in [(1, 10), (2, 20), (2, 10)] {
            let leaf = profile.intern(Frame {
                file: Some("f.rs".into()),
                line: Some(line),
                ..Frame::bare("f", Kind::Native)
            });
            profile.add(
                ProcessLabel {
                    pid,
                    name: "app".into(),
                },
                &[root, leaf],
                1,
            );
        }
        let text = |lines| {
            let mut text = Vec::new();
            super::write(&profile, Default::default(), lines, &mut text).unwrap();
            String::from_utf8(text)
                .unwrap()
                .replace("<[u8, 4]>::a\u{fffd}b", "root")
        };
        assert_eq!(text(false), "root;f 3\n");
        assert_eq!(text(true), "root;f (f.rs:10) 2\nroot;f (f.rs:20) 1\n");
    }
}
