//! What the user reads. All of it goes to standard error: standard output is the command's.

use std::fmt::Display;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard};

use indicatif::{ProgressBar, ProgressStyle};

use crate::locks::locked;

/// Draws only on a terminal.
static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    ProgressBar::new_spinner().with_style(style)
});

/// Set while a view has the whole terminal.
static HELD_BACK: Mutex<Option<Vec<String>>> = Mutex::new(None);
const MOST_HELD_BACK: usize = 1000;

fn held_back() -> MutexGuard<'static, Option<Vec<String>>> {
    locked(&HELD_BACK)
}

/// Lines wait from now on until [`release`].
pub fn hold_back() {
    *held_back() = Some(Vec::new());
}

pub fn last_held_back() -> Option<String> {
    held_back().as_ref()?.last().cloned()
}

pub fn release() {
    let lines = held_back().take();
    lines.into_iter().flatten().for_each(say);
}

/// Prints one line. A closed terminal must not cost the recording, so it never fails.
pub fn say(line: impl Display) {
    let line = printable(&line.to_string());
    if let Some(lines) = held_back().as_mut() {
        lines.truncate(MOST_HELD_BACK);
        return lines.push(line);
    }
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
    text.replace(steers, "\u{fffd}")
}

/// The same JSON, safe for a terminal. Its writer escapes only the controls of ASCII.
pub fn printable_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match character > '~' && steers(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

fn steers(character: char) -> bool {
    // Unicode's line breaks and changes of direction, and two that XML does not allow.
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The system's words for an error, without its number.
pub fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    match error.raw_os_error() {
        Some(_) => words.to_lowercase(),
        None => words.into(),
    }
}

/// The outcome of printing `what` to standard output. A reader that has had enough is no failure.
pub fn printed(result: std::io::Result<()>, what: &str) -> anyhow::Result<()> {
    match result {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write {what}: {}; send it elsewhere", cause(&error))
        }
        _ => Ok(()),
    }
}
