//! Code without a name: how it is shown, and what the user is told when there is much of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use awaitscope_symbolizer::FileOffset;

use crate::profile::{Frame, Kind, Profile};

const NOTABLE_PERCENT: u64 = 5;
const MOST_SHOWN: usize = 3;
/// Without debug files, the C library's code that calls `main` or starts a thread has no name. It
/// is this near to the root of every stack, and nobody misses its name.
const START_UP_FRAMES: usize = 3;

/// What stands for the code at `offset` in the file at `path`.
pub fn label(path: &str, FileOffset(offset): FileOffset) -> String {
    match path {
        // Its few helpers have no symbols, and there is no file in which to look an offset up.
        "[vdso]" => "vdso".into(),
        _ => format!("{}+{offset:#x}", file_name(path)),
    }
}

fn file_name(path: &str) -> &str {
    // Brackets are for frames that are not code.
    let name = path.rsplit('/').next().unwrap_or_default();
    name.trim_matches(['[', ']'])
}

/// The path of the frame's file, if the frame has no name.
fn unnamed_in(frame: &Frame) -> Option<&str> {
    let path = frame.module.as_deref()?;
    let offset = frame.name.strip_prefix(file_name(path))?;
    (frame.kind == Kind::Native && offset.starts_with("+0x")).then_some(path)
}

/// One line with the files and the remedy, if a notable share of samples has frames without names.
pub fn advice(profile: &Profile) -> Option<String> {
    let unnamed: Vec<_> = profile.frames().map(unnamed_in).collect();
    unnamed.iter().flatten().next()?;
    let (mut all, mut affected, mut by_file) = (0, 0, BTreeMap::<_, u64>::new());
    for (_, stack, count) in profile.stacks() {
        let files = stack.iter().enumerate().filter_map(|(depth, frame)| {
            let path = unnamed[frame.0 as usize]?;
            let starts_up = depth < START_UP_FRAMES && file_name(path).starts_with("libc.so");
            (!starts_up).then_some(path)
        });
        let mut files: Vec<_> = files.collect();
        files.sort_unstable();
        files.dedup();
        all += u128::from(count);
        affected += if files.is_empty() {
            0
        } else {
            u128::from(count)
        };
        for file in files {
            *by_file.entry(file).or_default() += count;
        }
    }
    let percent = (affected * 100).checked_div(all)? as u64;
    let mut files = Vec::from_iter(by_file);
    files.sort_by_key(|&(_, count)| Reverse(count));
    let mut shown: Vec<_> = (files.iter().take(MOST_SHOWN).map(|it| it.0.to_owned())).collect();
    if let more @ 1.. = files.len().saturating_sub(MOST_SHOWN) {
        shown.push(format!("and {more} more"));
    }
    (percent >= NOTABLE_PERCENT).then(|| {
        format!(
            "{percent}% of samples have frames without names, in {}; install their debug packages, pass --debug-dir, or set DEBUGINFOD_URLS",
            shown.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame is a function, or the path of a file.
    fn advice_on(stacks: &[(&str, usize)]) -> Option<String> {
        let mut profile = Profile::for_test();
        for &(stack, count) in stacks {
            let frame = |name: &str| match name.starts_with('/') {
                true => Frame {
                    module: Some(name.into()),
                    ..Frame::bare(label(name, FileOffset(16)), Kind::Native)
                },
                false => Frame::bare(name, Kind::Native),
            };
            let stack: Vec<_> = stack
                .split(' ')
                .map(|it| profile.intern(frame(it)))
                .collect();
            for _ in 0..count {
                profile.add_for_test(1, &stack);
            }
        }
        advice(&profile).map(|line| line.split(';').next().unwrap().into())
    }

    #[test]
    fn code_is_told_by_its_offset_except_in_the_vdso() {
        let labels = ["/lib/a.so", "[vdso]"].map(|path| label(path, FileOffset(16)));
        assert_eq!(labels, ["a.so+0x10", "vdso"]);
    }

    #[test]
    fn the_files_that_cost_most_names_are_told() {
        let start = "_start __libc_start_main /lib/libc.so.6 main";
        assert_eq!(advice_on(&[]), None);
        assert_eq!(advice_on(&[(start, 96), ("main /a", 4)]), None);
        assert_eq!(
            advice_on(&[
                (start, 5),
                ("/a /a /a /b", 1),
                ("/b /c /d /lib/libc.so.6", 4)
            ])
            .unwrap(),
            "50% of samples have frames without names, in /b, /c, /d, and 2 more"
        );
    }
}
