//! What the user has chosen, and the lines of text that show a ranking so.

use rustc_hash::FxHashSet;
use unicode_width::UnicodeWidthChar;

use super::ranking::{Ranking, Row};
use crate::cli::Stacks;
use crate::console::printable;
use crate::profile::{Flags, Frame, Kind};

const KEYS: &str = "↑↓ select  Enter callers  a all callers  s logical/physical  p pause  q quit";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Strong,
    Faint,
    Selected,
}

pub type Line = (String, Style);

#[derive(Default)]
pub struct Layout {
    title: String,
    has_one_process: bool,
    pub ranking: Ranking,
    pub stacks: Stacks,
    pub is_paused: bool,
    /// The key of a row. With none, the first is selected, whichever that is.
    selected: Option<u64>,
    expanded: FxHashSet<u64>,
    /// How many lines of the selected row are scrolled past.
    skipped: usize,
}

impl Layout {
    pub fn new(title: String, has_one_process: bool, stacks: Stacks) -> Self {
        Self {
            title,
            has_one_process,
            stacks,
            ..Self::default()
        }
    }

    fn rows(&self) -> &[Row] {
        match self.stacks {
            Stacks::Logical => &self.ranking.logical,
            Stacks::Physical => &self.ranking.physical,
        }
    }

    fn position(&self) -> usize {
        let position = (self.rows().iter()).position(|row| Some(row.key) == self.selected);
        position.unwrap_or(0)
    }

    pub fn move_by(&mut self, rows: isize) {
        let last = self.rows().len().saturating_sub(1);
        let position = self.position().saturating_add_signed(rows).min(last);
        self.selected = self.rows().get(position).map(|row| row.key);
        self.skipped = 0;
    }

    /// Through callers that are too many for the screen.
    pub fn scroll_by(&mut self, lines: isize) {
        let row = self.rows().get(self.position());
        match row.filter(|row| self.expanded.contains(&row.key)) {
            Some(row) => {
                self.skipped = self
                    .skipped
                    .saturating_add_signed(lines)
                    .min(row.frames.len())
            }
            None => self.move_by(lines),
        }
    }

    /// Shows or hides the callers of the selected row; with `None`, whichever it does not now.
    pub fn expand(&mut self, wanted: Option<bool>) {
        self.move_by(0);
        if let Some(key) = self.selected {
            let was_expanded = self.expanded.remove(&key);
            self.expanded
                .extend(wanted.unwrap_or(!was_expanded).then_some(key));
        }
    }

    pub fn expand_all(&mut self) {
        self.expanded = match self
            .rows()
            .iter()
            .all(|row| self.expanded.contains(&row.key))
        {
            true => FxHashSet::default(),
            false => self.rows().iter().map(|row| row.key).collect(),
        };
    }

    /// `notice` is the latest thing that would have gone to standard error.
    pub fn lines(&self, (width, height): (usize, usize), notice: Option<String>) -> Vec<Line> {
        let stacks = match self.stacks {
            Stacks::Logical => "logical",
            Stacks::Physical => "physical",
        };
        let paused = if self.is_paused { "PAUSED  " } else { "" };
        let window = self.ranking.window.as_secs_f64();
        let title = format!(
            "{paused}{}: {stacks} stacks of the last {window} s",
            self.title
        );
        let columns = format!(
            "{:>6} {:>6}  {}FUNCTION ← CALLERS",
            "SHARE",
            "LOAD",
            self.process(None)
        );
        let mut lines = vec![
            (title, Style::Strong),
            (
                format!("Since the start: {}", self.ranking.summary),
                Style::Plain,
            ),
            (notice.unwrap_or_default(), Style::Plain),
            (columns, Style::Strong),
        ];
        let room = height.saturating_sub(lines.len() + 1);
        lines.extend(self.body(room));
        lines.resize(height.saturating_sub(1), (String::new(), Style::Plain));
        lines.push((KEYS.into(), Style::Faint));
        let fit = |(text, style): Line| (fitted(&printable(&text), width), style);
        lines.into_iter().map(fit).collect()
    }

    fn body(&self, room: usize) -> Vec<Line> {
        let (rows, position) = (self.rows(), self.position());
        let Some(selected) = rows.get(position) else {
            return vec![(
                "No samples in this time: put the target under load.".into(),
                Style::Faint,
            )];
        };
        let mut own = self.of_row(selected);
        own[0].1 = Style::Selected;
        own.drain(
            1..=self
                .skipped
                .min(own.len().saturating_sub(room))
                .min(own.len() - 1),
        );
        let before = rows[..position]
            .iter()
            .rev()
            .flat_map(|row| self.of_row(row).into_iter().rev());
        let mut lines = Vec::from_iter(before.take(room.saturating_sub(own.len())));
        lines.reverse();
        let after = rows[position + 1..].iter().flat_map(|row| self.of_row(row));
        lines
            .into_iter()
            .chain(own)
            .chain(after)
            .take(room)
            .collect()
    }

    fn of_row(&self, row: &Row) -> Vec<Line> {
        let is_own = |(frame, flags): &&(Frame, Flags)| {
            !flags.has(Flags::LIBRARY) || frame.kind == Kind::Marker
        };
        let (leaf, callers) = row.frames.split_at(1);
        // Libraries' frames would push the app's own off the line.
        let shows_all = self.stacks == Stacks::Physical || !callers.iter().any(|it| is_own(&it));
        let near = leaf
            .iter()
            .chain(callers.iter().filter(|it| shows_all || is_own(it)));
        let near = Vec::from_iter(near.map(|(frame, _)| frame.text(self.ranking.lines)));
        let (share, process) = (100.0 * row.share, self.process(Some(row)));
        let first = format!(
            "{share:5.1}% {:6.2}  {process}{}",
            row.load,
            near.join(" ← ")
        );
        let mut lines = vec![(first, Style::Plain)];
        if self.expanded.contains(&row.key) {
            let callees = std::iter::once(None).chain(row.frames.iter().map(|it| Some(it.1)));
            lines.extend(row.frames.iter().zip(callees).map(caller));
        }
        lines
    }

    /// The column of a row, or its heading. There is none for a single process.
    fn process(&self, row: Option<&Row>) -> String {
        match (self.has_one_process, row) {
            (true, _) => String::new(),
            (false, None) => format!("{:>7} {:15}  ", "PID", "PROCESS"),
            (false, Some(row)) => format!("{:7} {:15}  ", row.process.pid, row.process.name),
        }
    }
}

/// `callee` has the flags of the frame on the line before.
fn caller(((frame, flags), callee): (&(Frame, Flags), Option<Flags>)) -> Line {
    let relation = match callee {
        None => "in",
        Some(_) if frame.kind == Kind::Marker => "under",
        Some(callee) if callee.has(Flags::SPAWNED) => "spawned by",
        Some(_) if flags.has(Flags::WAITING) => "awaited by",
        Some(_) => "called by",
    };
    let file = frame
        .file
        .as_deref()
        .and_then(|path| path.rsplit('/').next());
    let place = file
        .zip(frame.line)
        .map(|(file, line)| format!("  {file}:{line}"));
    let style = if flags.has(Flags::LIBRARY) {
        Style::Faint
    } else {
        Style::Plain
    };
    (
        format!("{relation:>14} {}{}", frame.name, place.unwrap_or_default()),
        style,
    )
}

/// Exactly `width` cells wide.
fn fitted(text: &str, width: usize) -> String {
    let cells = |letter: char| letter.width().unwrap_or(0);
    let is_too_long = text.chars().map(cells).sum::<usize>() > width;
    let (mut fitted, mut room) = (String::new(), width.saturating_sub(is_too_long.into()));
    for letter in text.chars() {
        let Some(left) = room.checked_sub(cells(letter)) else {
            break;
        };
        room = left;
        fitted.push(letter);
    }
    fitted.extend(is_too_long.then_some('…'));
    fitted + &" ".repeat(room)
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_are_cut_and_filled_by_the_cells_that_they_take() {
        let fitted = ["ab", "abcde", "abcdef", "日本語"].map(|text| super::fitted(text, 5));
        assert_eq!(fitted, ["ab   ", "abcde", "abcd…", "日本…"]);
        assert_eq!(super::fitted("日本語", 4), "日… ");
    }
}
