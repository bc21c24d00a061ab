//! The terminal, on a thread of its own: one that does not take its output must not stall the capture.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};

use super::layout::{Layout, Line, Style};
use super::ranking::Ranking;
use crate::cli::Stacks;
use crate::console;

const POLL: Duration = Duration::from_millis(50);
const PAGE: isize = 10;

/// The terminal is as it was before once this is dropped.
pub struct Screen {
    rankings: Sender<Ranking>,
    is_closed: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Screen {
    pub fn open(layout: Layout) -> Result<Self> {
        terminal::enable_raw_mode().context("cannot read keys; run top in a terminal")?;
        let (rankings, received) = channel();
        let mut screen = Self {
            rankings,
            is_closed: Arc::default(),
            thread: None,
        };
        console::hold_back();
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        let is_closed = Arc::clone(&screen.is_closed);
        let thread = std::thread::Builder::new().name("screen".into());
        // An error means that the terminal is gone, and with it whoever could read of that.
        let show = move || drop(show(layout, &received, &is_closed));
        let thread = thread.spawn(show);
        screen.thread =
            Some(thread.context("cannot start a thread; raise the limit on processes")?);
        Ok(screen)
    }

    pub fn rankings(&self) -> Sender<Ranking> {
        self.rankings.clone()
    }

    pub fn is_open(&self) -> bool {
        self.thread.as_ref().is_some_and(|it| !it.is_finished())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.is_closed.store(true, Relaxed);
        // After a hang-up, the reader of keys may never return.
        for _ in 0..10 {
            if self.is_open() {
                std::thread::sleep(POLL);
            }
        }
        let _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
        console::release();
    }
}

fn show(
    mut layout: Layout,
    rankings: &Receiver<Ranking>,
    is_closed: &AtomicBool,
) -> io::Result<()> {
    let (mut drawn, mut is_stale) = (Vec::new(), false);
    while !is_closed.load(Relaxed) {
        if let Some(ranking) = rankings.try_iter().last().filter(|_| !layout.is_paused) {
            (layout.ranking, is_stale) = (ranking, true);
        }
        if std::mem::take(&mut is_stale) {
            // A terminal that nobody has sized says 0.
            let size = terminal::size().ok().filter(|it| it.0 > 0 && it.1 > 0);
            let (width, height) = size.unwrap_or((80, 24));
            let lines = layout.lines((width.into(), height.into()), console::last_held_back());
            draw(&lines, &drawn)?;
            drawn = lines;
        }
        if event::poll(POLL)? {
            is_stale = true;
            match event::read()? {
                Event::Key(key) if !obey(key, &mut layout) => break,
                Event::Resize(..) => drawn.clear(),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Returns whether to go on.
fn obey(key: KeyEvent, layout: &mut Layout) -> bool {
    use KeyCode::{Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};
    match key.code {
        Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
        Char('q') | Esc => return false,
        Up | Char('k') => layout.move_by(-1),
        Down | Char('j') => layout.move_by(1),
        Home | Char('g') => layout.move_by(isize::MIN),
        End | Char('G') => layout.move_by(isize::MAX),
        PageUp => layout.scroll_by(-PAGE),
        PageDown => layout.scroll_by(PAGE),
        Enter | Char(' ' | 'e') => layout.expand(None),
        Right | Char('l') => layout.expand(Some(true)),
        Left | Char('h') => layout.expand(Some(false)),
        Char('a') => layout.expand_all(),
        Char('p') => layout.is_paused ^= true,
        Char('s') if layout.stacks == Stacks::Logical => layout.stacks = Stacks::Physical,
        Char('s') => layout.stacks = Stacks::Logical,
        _ => {}
    }
    true
}

/// Only the lines that have changed, in one write, so that nothing flickers.
fn draw(lines: &[Line], drawn: &[Line]) -> io::Result<()> {
    let mut bytes = Vec::new();
    let changed = (0..)
        .zip(lines)
        .filter(|&(row, line)| drawn.get(usize::from(row)) != Some(line));
    for (row, (text, style)) in changed {
        let attribute = match style {
            Style::Plain => Attribute::Reset,
            Style::Strong => Attribute::Bold,
            Style::Faint => Attribute::Dim,
            Style::Selected => Attribute::Reverse,
        };
        queue!(bytes, cursor::MoveTo(0, row), SetAttribute(attribute))?;
        queue!(bytes, Print(text), SetAttribute(Attribute::Reset))?;
    }
    let mut terminal = io::stdout().lock();
    terminal.write_all(&bytes)?;
    terminal.flush()
}
