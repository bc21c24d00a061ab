//! What the user reads. All of it goes to standard error: standard output is the command's.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressStyle};

/// Draws only on a terminal.
static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    ProgressBar::new_spinner().with_style(style)
});

/// Prints one line. A closed terminal must not cost the recording, so it never fails.
pub fn say(line: impl Display) {
    let line = printable(&line.to_string());
    PROGRESS.suspend(|| writeln!(std::io::stderr(), "{line}").unwrap_or(()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

pub fn show_progress(line: String) {
    PROGRESS.set_message(line);
}

pub fn end_progress() {
    PROGRESS.finish_and_clear();
}

/// Names come from the target, and must not steer a terminal or start a new line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// The system's words for an error, without its number.
pub fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    words.to_lowercase()
}
