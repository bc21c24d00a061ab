//! The tasks that a process's rings have now. It only reads, and needs no BPF.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_protocol::tasks::state;
use awaitscope_stitch::{Cause, SeededMap};
use awaitscope_symbolizer::FileOffset;

use super::labels::{self, Joiner, Labels, RingNames};
use super::timed::read_open;
use crate::capture::modules::Modules;
use crate::capture::ring_file::mapped_rings;
use crate::capture::ring_search::{MAX_RINGS, open_own};
use crate::capture::ring_set::Share;
use crate::console;
use crate::naming::{JoinedSample, Message, ModuleId, Place};
use crate::profile::ProcessLabel;
use crate::spent::Spent;
use crate::target::{self, Root};

pub struct Parked {
    /// Samples that count the innermost frames of the tasks that do not run, after what names them.
    pub messages: Vec<Message>,
    /// How often a table was full.
    pub refused: u64,
    /// The tasks and branches that there was no memory for.
    pub unread: u64,
}

/// `None` if the process has no ring.
pub fn parked(pid: Pid) -> Result<Option<Parked>> {
    let mapped = mapped_rings(pid).take(MAX_RINGS);
    let files = mapped.filter_map(|mapped| open_own(pid, &mapped).transpose());
    let files = files.collect::<Result<Vec<_>>>()?;
    let name = target::name(pid).into();
    let process = ProcessLabel::new(pid.0, name);
    let (mut code, mut labels, mut messages) = (Code::of(pid)?, Labels::default(), Vec::new());
    let (mut share, rings) = (Share::new(pid), files.len());
    let (mut refused, mut unread) = (0u64, 0);
    share.allowance.is_last = true;
    for file in &files {
        refused = refused.saturating_add(file.ring().header().slots_refused.load(Relaxed));
        if file.slots() == 0 {
            console::warn(format_args!(
                "a ring of process {pid} has no table of tasks; build the app with a newer SDK"
            ));
        }
        let mut counts = SeededMap::<_, u64>::default();
        let (open, more_unread) = read_open(file, rings, [0, 0], Some(pid));
        unread += more_unread;
        for task in open.iter().filter(|task| task.state < state::RUNNING) {
            for leaf in &task.leaves {
                let kind = (&leaf.stack, task.state, task.awaits_child);
                *counts.entry(kind).or_default() += 1;
            }
        }
        // If not all stacks are joined, the most frequent are.
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by_key(|&(_, count)| Reverse(count));
        let (mut names, mut unjoined) = (RingNames::new(file.chains()), 0);
        for ((stack, state, awaits_child), count) in counts {
            let mut joiner = Joiner {
                labels: &mut labels,
                allowance: &mut share.allowance,
                callers: &mut share.callers,
                outbox: &mut messages,
            };
            let Some((stack, cause)) = joiner.join(stack, &mut names) else {
                unjoined += count;
                continue;
            };
            let stack = stack.map(|it| it.or_code(|at| code.place(at, &mut messages)));
            let cause = match cause {
                _ if state == state::QUEUED => Cause::Thread,
                Cause::Unknown if awaits_child => Cause::Task,
                cause => cause,
            };
            let spent = Spent::Parked(count, cause);
            let sample = JoinedSample::suspended(process.clone(), 0, stack, spent);
            messages.push(Message::Sample(sample));
        }
        if unjoined > 0 {
            let stack = labels::refused().map(|it| it.or_code(Place::Anonymous));
            let spent = Spent::Parked(unjoined, Cause::Unknown);
            let sample = JoinedSample::suspended(process.clone(), 0, stack, spent);
            messages.push(Message::Sample(sample));
        }
    }
    Ok((!files.is_empty()).then_some(Parked {
        messages,
        refused,
        unread,
    }))
}

/// What a process has mapped now.
struct Code {
    pid: Pid,
    root: Arc<Root>,
    mappings: Vec<(MappedFile, Option<ModuleId>)>,
    modules: Modules,
}

impl Code {
    fn of(pid: Pid) -> Result<Self> {
        let regions = target::regions(pid).map_err(|error| target::unreadable(pid, &error))?;
        let code = regions
            .into_iter()
            .filter(|it| it.executable && it.mapped.file.inode != 0);
        Ok(Self {
            pid,
            root: Arc::new(Root::of(pid)),
            mappings: code.map(|region| (region.mapped, None)).collect(),
            modules: Modules::default(),
        })
    }

    fn place(&mut self, address: u64, outbox: &mut Vec<Message>) -> Place {
        let at = (self.mappings).partition_point(|it| it.0.addresses.end <= address);
        let mapping = self.mappings.get_mut(at);
        let Some((mapped, module)) = mapping.filter(|it| it.0.addresses.contains(&address)) else {
            return Place::Anonymous(address);
        };
        let module = module.get_or_insert_with(|| {
            let file = self.root.open_mapped(self.pid, mapped);
            (self
                .modules
                .add(file.as_ref(), &mapped.path, &self.root, outbox))
            .id
        });
        let offset = (address - mapped.addresses.start).wrapping_add(mapped.offset);
        Place::InFile(*module, FileOffset(offset))
    }
}
