//! What a session is asked for, and what is given up when a runtime is too old for it.

use std::fmt;

use super::IpcError;
use super::wire::{Command, Request};

const NETTRACE_FORMAT: u32 = 1;
const STREAMING_SESSION: u32 = 0;

/// A source of events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    /// Such as `Microsoft-Windows-DotNETRuntime`.
    pub name: String,
    /// Which groups of events.
    pub keywords: u64,
    /// From 1, critical, to 5, verbose.
    pub level: u32,
    /// `key=value` pairs joined by `;`.
    pub arguments: String,
    /// Narrows the keywords' events further. Needs .NET 10.
    pub filter: Option<EventFilter>,
}

impl Provider {
    /// With no arguments and no filter.
    pub fn new(name: &str, keywords: u64, level: u32) -> Self {
        Self {
            name: name.into(),
            keywords,
            level,
            arguments: String::new(),
            filter: None,
        }
    }
}

/// Picks events by id. An older runtime sends them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventFilter {
    /// These and no others.
    Only(Vec<u32>),
    /// All but these.
    Except(Vec<u32>),
}

/// The list of what is loaded, which a runtime sends as the session stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rundown {
    /// The keywords of the rundown provider. Any but those of the two constants need .NET 9.
    pub keyword: u64,
    /// What to do on a runtime that takes no keyword.
    pub fallback: RundownFallback,
}

impl Rundown {
    /// No rundown.
    pub const NONE: Self = Self::keyword(0, RundownFallback::Without);
    /// Modules, methods and IL maps: what a runtime sends when it is only told "yes".
    pub const USUAL: Self = Self::keyword(0x8002_0139, RundownFallback::Usual);

    /// The events of `keyword`.
    pub const fn keyword(keyword: u64, fallback: RundownFallback) -> Self {
        Self { keyword, fallback }
    }
}

/// What stands in for a rundown keyword.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RundownFallback {
    /// [`Rundown::USUAL`].
    Usual,
    /// [`Rundown::NONE`].
    Without,
    /// Nothing: the result would be wrong.
    Fail,
}

/// A wish that the runtime was too old for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GaveUp {
    /// Events are not filtered by id.
    EventFilters,
    /// The rundown is the usual one.
    RundownKeyword,
    /// There is no rundown.
    Rundown,
    /// Events come with stacks.
    NoStackWalks,
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EventFilters => "its runtime cannot filter events by id, so it sends more",
            Self::RundownKeyword => {
                "its runtime takes no rundown keyword, so it sends the usual rundown"
            }
            Self::Rundown => "its runtime takes no rundown keyword, so it sends no rundown",
            Self::NoStackWalks => "its runtime walks the stack for every event, which slows it",
        })
    }
}

/// What a session is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracing {
    providers: Vec<Provider>,
    rundown: Rundown,
    stack_walks: bool,
    buffer_megabytes: u32,
}

impl Tracing {
    /// With no rundown, no stack walks and a buffer of at most 64 MB.
    pub fn new(providers: impl IntoIterator<Item = Provider>) -> Self {
        Self {
            providers: providers.into_iter().collect(),
            rundown: Rundown::NONE,
            stack_walks: false,
            buffer_megabytes: 64,
        }
    }

    /// Sets the rundown.
    #[must_use]
    pub fn rundown(self, rundown: Rundown) -> Self {
        Self { rundown, ..self }
    }

    /// Whether the runtime records a managed stack with each event.
    #[must_use]
    pub fn stack_walks(mut self, on: bool) -> Self {
        self.stack_walks = on;
        self
    }

    /// How much memory the runtime may take for unread events before it drops them.
    #[must_use]
    pub fn buffer_megabytes(mut self, megabytes: u32) -> Self {
        self.buffer_megabytes = megabytes;
        self
    }

    /// The oldest that says it all.
    fn command(&self) -> Command {
        if self.providers.iter().any(|each| each.filter.is_some()) {
            Command::CollectTracing5
        } else if ![0, Rundown::USUAL.keyword].contains(&self.rundown.keyword) {
            Command::CollectTracing4
        } else if !self.stack_walks {
            Command::CollectTracing3
        } else {
            Command::CollectTracing2
        }
    }

    /// Gives up the wish that needs [`Tracing::command`], so that an older one will do.
    pub(super) fn step_back(&mut self) -> Result<GaveUp, IpcError> {
        let command = self.command();
        Ok(match (command, self.rundown.fallback) {
            (Command::CollectTracing5, _) => {
                self.providers
                    .iter_mut()
                    .for_each(|each| each.filter = None);
                GaveUp::EventFilters
            }
            (Command::CollectTracing4, RundownFallback::Usual) => {
                self.rundown = Rundown::USUAL;
                GaveUp::RundownKeyword
            }
            (Command::CollectTracing4, RundownFallback::Without) => {
                self.rundown = Rundown::NONE;
                GaveUp::Rundown
            }
            (Command::CollectTracing4, RundownFallback::Fail) => {
                return Err(command.too_old_for("a rundown keyword"));
            }
            (Command::CollectTracing3, _) => {
                self.stack_walks = true;
                GaveUp::NoStackWalks
            }
            _ => return Err(command.too_old_for("tracing")),
        })
    }

    pub(super) fn request(&self) -> Result<Request, IpcError> {
        if self.providers.is_empty() || self.buffer_megabytes == 0 {
            return Err(IpcError::Request("a session needs a provider and a buffer"));
        }
        let command = self.command();
        let mut request = Request::new(command);
        if command == Command::CollectTracing5 {
            request.u32(STREAMING_SESSION);
        }
        request.u32(self.buffer_megabytes).u32(NETTRACE_FORMAT);
        let keyword = self.rundown.keyword;
        match command {
            Command::CollectTracing2 => request.bool(keyword != 0),
            Command::CollectTracing3 => request.bool(keyword != 0).bool(self.stack_walks),
            _ => request.u64(keyword).bool(self.stack_walks),
        };
        request.count(self.providers.len());
        for provider in &self.providers {
            request.u64(provider.keywords).u32(provider.level);
            request.string(&provider.name).string(&provider.arguments);
            if command == Command::CollectTracing5 {
                let (only, ids) = match &provider.filter {
                    Some(EventFilter::Only(ids)) => (true, &ids[..]),
                    Some(EventFilter::Except(ids)) => (false, &ids[..]),
                    None => (false, &[][..]),
                };
                request.bool(only).count(ids.len());
                for &id in ids {
                    request.u32(id);
                }
            }
        }
        Ok(request)
    }
}
