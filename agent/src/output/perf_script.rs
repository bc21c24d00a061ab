//! The text that `perf script` prints by default: for each sample a line about it, then its frames
//! from the leaf up, then an empty line.

use std::io::{self, Write};

use super::label;
use crate::console::printable;
use crate::profile::{Frame, Kind, Profile, Sample};

pub const NO_FILE: &str = "[unknown]";
const KERNEL: &str = "[kernel.kallsyms]";

/// A sample's first line.
pub struct Heading<'a> {
    pub thread_name: &'a str,
    pub thread: u32,
    pub cpu: Option<u32>,
    /// In nanoseconds.
    pub time: u64,
    pub period: u64,
    pub event: &'a str,
}

/// The line of each frame of a profile.
pub struct Printer<'a> {
    profile: &'a Profile,
    lines: Vec<String>,
}

/// The period is in nanoseconds.
pub fn write(profile: &Profile, to: &mut dyn Write) -> io::Result<()> {
    let printer = Printer::new(profile);
    // Readers take only the first event that they meet, so one stands for all of a mode.
    let event = match profile.scale.mode.has_waits() {
        true => "wall-clock",
        false => "cpu-clock",
    };
    for (sample, weight) in profile.weighed() {
        let thread = profile.thread(sample.thread);
        let heading = Heading {
            thread_name: &thread.name,
            thread: thread.id,
            cpu: None,
            time: profile.clock_at_start().saturating_add(sample.time),
            period: profile.scale.nanoseconds(weight),
            event,
        };
        printer.print(&heading, "", sample, to)?;
    }
    Ok(())
}

impl<'a> Printer<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let line = |frame: &Frame| {
            let file = match frame.kind {
                Kind::Kernel => KERNEL,
                _ => frame.module.as_deref().unwrap_or(NO_FILE),
            };
            // A frame stands for all its addresses.
            frame_line(0, &label(frame, profile.view.lines), file)
        };
        let lines = profile.frames().map(line).collect();
        Self { profile, lines }
    }

    /// `leaves` are [lines](frame_line) that go before those of the sample's stack.
    pub fn print(
        &self,
        heading: &Heading<'_>,
        leaves: &str,
        sample: &Sample,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        let Heading { thread, period, .. } = *heading;
        // Readers skip a line that starts with `#`, and take one that starts blank for a frame.
        match printable(heading.thread_name.trim_start_matches(['#', ' '])).trim() {
            "" => write!(to, ":{thread} ")?,
            name => write!(to, "{name} ")?,
        }
        write!(to, "{:5} ", thread.cast_signed())?;
        if let Some(cpu) = heading.cpu {
            write!(to, "[{cpu:03}] ")?;
        }
        let (seconds, rest) = (heading.time / 1_000_000_000, heading.time % 1_000_000_000);
        let (microseconds, event) = (rest / 1000, printable(heading.event));
        writeln!(to, "{seconds:5}.{microseconds:06}: {period:10} {event}: ")?;
        to.write_all(leaves.as_bytes())?;
        let path = self.profile.path(sample.stack(self.profile.view.stacks));
        for frame in path.iter().rev() {
            to.write_all(self.lines[frame.0 as usize].as_bytes())?;
        }
        writeln!(to)
    }
}

/// Readers take the last word for the file, so that can have no space.
pub fn frame_line(address: u64, name: &str, file: &str) -> String {
    let file = printable(file).replace(char::is_whitespace, "_");
    format!("\t{address:16x} {} ({file})\n", printable(name))
}

#[cfg(test)]
mod tests {
    use inferno::collapse::Collapse;
    use inferno::collapse::perf::Folder;

    use super::*;

    #[test]
    fn a_name_cannot_add_a_line_or_a_frame() {
        let mut profile = Profile::for_test();
        profile.scale.period = std::time::Duration::from_nanos(7);
        let root = profile.intern(Frame::bare("[executor]", Kind::Marker));
        let leaf = profile.intern(Frame {
            module: Some("/my app\n\n".into()),
            ..Frame::bare("a\n\t0 b;c", Kind::Native)
        });
        profile.add_for_test(9, &[root, leaf]);
        let (mut text, mut folded) = (Vec::new(), Vec::new());
        write(&profile, &mut text).unwrap();
        assert_eq!(text.iter().filter(|&&byte| byte == b'\n').count(), 4);
        Folder::default().collapse(&text[..], &mut folded).unwrap();
        assert_eq!(
            String::from_utf8(folded).unwrap(),
            "app;[executor];a\u{fffd}\u{fffd}0 b,c 7\n"
        );
    }
}
