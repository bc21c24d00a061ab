//! Folded stacks: one line each, root first, joined by `;`, then the weight.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Shown, diff};
use crate::profile::{Frame, Profile};

/// A diff has two weights on each line, as flamegraph.pl and inferno read it.
pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let Some(base) = shown.base else {
        let mut stacks = fold(shown.profile).into_iter();
        return stacks.try_for_each(|(stack, count)| writeln!(to, "{stack} {count}"));
    };
    let mut stacks = diff::fold(&base.profile, shown.profile).into_iter();
    stacks.try_for_each(|(stack, [before, after])| writeln!(to, "{stack} {before} {after}"))
}

/// The stacks of all processes together, sorted.
pub fn fold(profile: &Profile) -> BTreeMap<String, u64> {
    let (scale, lines) = (profile.scale, profile.view.lines);
    let labels: Vec<_> = profile.frames().map(|frame| label(frame, lines)).collect();
    let mut folded = BTreeMap::new();
    for (_, stack, count) in profile.stacks() {
        let stack: Vec<_> = stack.iter().map(|id| &*labels[id.0 as usize]).collect();
        let total: &mut u64 = folded.entry(line(&stack)).or_default();
        *total = total.saturating_add(count);
    }
    folded.retain(|_, weight| {
        *weight = scale.shown(*weight);
        *weight > 0
    });
    folded
}

/// Readers skip a line that starts with `# `, and take a number before the weight for a second one,
/// which would turn the whole graph into a diff. A no-break space looks the same.
fn line(stack: &[&str]) -> String {
    let mut line = stack.join(";");
    line.truncate(line.trim_end().len());
    let is_number = |word: &str| word.bytes().all(|it| it.is_ascii_digit() || it == b'.');
    if let Some(space) = line.rfind(' ').filter(|&at| is_number(&line[at + 1..])) {
        line.replace_range(space..=space, "\u{a0}");
    }
    if line.trim_start().starts_with("# ") {
        line = line.replacen("# ", "#\u{a0}", 1);
    }
    line
}

pub fn label(frame: &Frame, lines: bool) -> String {
    // Array types have one: `[u8; 4]`.
    frame.text(lines).replace(';', ",")
}

#[cfg(test)]
mod tests {
    use crate::profile::{Frame, Kind, Profile};

    #[test]
    fn a_name_cannot_pass_for_a_weight_or_a_comment() {
        assert_eq!(
            super::line(&["# a", "b 1", "c 2.5 "]),
            "#\u{a0}a;b 1;c\u{a0}2.5"
        );
    }

    #[test]
    fn lines_and_processes_merge_unless_lines_are_asked_for() {
        let mut profile = Profile::for_test();
        let root = profile.intern(Frame::bare("<[u8; 4]>::a\nb", Kind::Native));
        for (pid, line) in [(1, 10), (2, 20), (2, 10)] {
            let leaf = profile.intern(Frame {
                file: Some("f.rs".into()),
                line: Some(line),
                ..Frame::bare("f", Kind::Native)
            });
            profile.add_for_test(pid, &[root, leaf]);
        }
        let mut text = |lines| {
            profile.view.lines = lines;
            let stacks = super::fold(&profile).into_iter();
            String::from_iter(stacks.map(|(stack, count)| format!("{stack} {count}\n")))
                .replace("<[u8, 4]>::a\u{fffd}b", "root")
        };
        assert_eq!(text(false), "root;f 3\n");
        assert_eq!(text(true), "root;f (f.rs:10) 2\nroot;f (f.rs:20) 1\n");
    }
}
