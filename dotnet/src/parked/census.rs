//! Reads every task of a heap that is being collected, in passes that keep what still holds.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Losses;
use super::classes::Classes;
use super::node::{Node, NodeReader, State};
use super::pages::Pages;
use super::regions::{Generations, OLDEST, Region, Regions, Stamp};
use super::walk::Walker;
use crate::allowance;
use crate::heap::LayoutError;

/// So few that a busy task seldom changes between its two readings.
const TASKS_AT_ONCE: usize = 128;
const TRIES: usize = 3;
/// A walk of the newest objects that is this short has caught up with the threads that allocate.
const SHORT_WALK: Duration = Duration::from_millis(1);
const MAX_YOUNG_WALKS: usize = 8;
/// Lists that are broken this often with no collection under way have another layout.
const MAX_BROKEN_LISTS: u32 = 100;

/// With its place in the graph and in the result.
const BYTES_PER_NODE: usize = 384;

/// What is known of a region until its generation is collected.
struct Walked {
    generation: usize,
    end: u64,
    gaps: Vec<Range<u64>>,
    /// No survivors of the younger generation can have come into it since.
    is_current: bool,
    tasks: Vec<u64>,
    unread_bytes: u64,
}

impl Walked {
    /// Where objects can be that it does not know, now that the region reaches to `end`.
    fn unseen(&self, end: u64) -> Vec<Range<u64>> {
        let gaps = self.gaps.iter().filter(|gap| gap.start < end);
        let mut runs = Vec::from_iter(gaps.map(|gap| gap.start..gap.end.min(end)));
        // Where a gap has been filled, its end need not be an object's.
        let last = runs.pop_if(|gap| gap.end == self.end);
        runs.push(last.map_or(self.end.min(end), |gap| gap.start)..end);
        runs
    }
}

pub struct Census<'a> {
    classes: Classes<'a>,
    generations: Generations<'a>,
    deadline: Instant,
    pages: Pages<'a>,
    walker: Walker,
    stamp: Stamp,
    /// The youngest generation that has not been collected since the pass began.
    kept: usize,
    /// By start.
    walked: FxHashMap<u64, Walked>,
    /// By their generation and address.
    nodes: [FxHashMap<u64, Node>; OLDEST + 1],
}

impl<'a> Census<'a> {
    pub fn new(classes: Classes<'a>, generations: Generations<'a>, deadline: Instant) -> Self {
        Self {
            pages: Pages::new(classes.target),
            classes,
            generations,
            deadline,
            walker: Walker::default(),
            stamp: Stamp::default(),
            kept: 0,
            walked: FxHashMap::default(),
            nodes: Default::default(),
        }
    }

    /// The tasks, by address. Each call reads them anew.
    pub fn take(&mut self) -> Result<(Vec<(u64, Node)>, Losses), LayoutError> {
        let mut broken_lists = 0;
        let is_complete = loop {
            self.catch_up()?;
            if self.must_end() {
                break false;
            }
            self.kept = 0;
            let regions = self.generations.regions();
            self.catch_up()?;
            match regions {
                _ if self.kept > 0 => {}
                Some(regions) if self.pass(&regions)? => break true,
                Some(_) => {}
                None if broken_lists < MAX_BROKEN_LISTS => broken_lists += 1,
                None => return Err(LayoutError::Unknown("the list of regions")),
            }
        };
        let losses = Losses {
            unread_bytes: self.walked.drain().map(|it| it.1.unread_bytes).sum(),
            is_incomplete: !is_complete && !self.is_full(),
            has_too_many: self.is_full(),
            ..Losses::default()
        };
        let mut nodes = Vec::from_iter(std::mem::take(&mut self.nodes).into_iter().flatten());
        nodes.sort_unstable_by_key(|&(address, _)| address);
        Ok((nodes, losses))
    }

    fn is_full(&self) -> bool {
        self.nodes.iter().map(FxHashMap::len).sum::<usize>() > allowance::bytes() / BYTES_PER_NODE
    }

    fn must_end(&self) -> bool {
        Instant::now() > self.deadline || self.is_full()
    }

    /// Drops all that collections have outdated. To be called after each step, before its result is used.
    fn catch_up(&mut self) -> Result<(), LayoutError> {
        let kept = match self.generations.stamp(self.deadline)? {
            Some(now) => now.kept_since(&std::mem::replace(&mut self.stamp, now)),
            // What was read before still fits together.
            None => {
                self.kept = OLDEST + 1;
                return Ok(());
            }
        };
        if kept > 0 {
            self.kept = self.kept.max(kept);
            self.nodes[..kept].iter_mut().for_each(FxHashMap::clear);
            self.walked.retain(|_, walked| {
                walked.is_current &= walked.generation > kept;
                walked.generation >= kept
            });
        }
        Ok(())
    }

    /// Whether all is read.
    fn pass(&mut self, regions: &Regions) -> Result<bool, LayoutError> {
        let mut order = Vec::from_iter(
            regions
                .0
                .iter()
                .filter(|it| it.may_hold_tasks && it.generation > 0),
        );
        order.sort_by_key(|region| Reverse(region.generation));
        // A background collection frees regions long before it ends.
        (self.walked).retain(|&start, walked| regions.generation_of(start) == walked.generation);
        for region in order {
            if self.must_end() || !self.walk(region)? {
                return Ok(false);
            }
            let tasks = self.walked[&region.start].tasks.clone();
            for tasks in tasks.chunks(TASKS_AT_ONCE) {
                self.read_with_callees(tasks.into(), regions)?;
                if region.generation < self.kept || self.must_end() {
                    return Ok(false);
                }
            }
        }
        self.read_youngest(regions)
    }

    /// A request that is under way can be younger than one walk of this generation takes. So each
    /// walk adds what was allocated during the last, and the newest tasks are read first.
    fn read_youngest(&mut self, listed: &Regions) -> Result<bool, LayoutError> {
        let (mut latest, mut tasks) = (None, Vec::new());
        for _ in 0..MAX_YOUNG_WALKS {
            let (began, mut is_torn) = (Instant::now(), false);
            latest = self.generations.regions().or(latest);
            let regions = latest.as_ref().unwrap_or(listed);
            for region in regions.0.iter().filter(|it| it.generation == 0) {
                if self.must_end() || !self.walk(region)? {
                    return Ok(false);
                }
                let walked = self.walked.get_mut(&region.start).expect("it was walked");
                tasks.append(&mut walked.tasks);
                is_torn |= walked.unread_bytes > 0;
            }
            if began.elapsed() < SHORT_WALK && !is_torn {
                break;
            }
        }
        for tasks in tasks.rchunks(TASKS_AT_ONCE) {
            self.read_with_callees(tasks.into(), latest.as_ref().unwrap_or(listed))?;
            if self.kept > 0 || self.must_end() {
                return Ok(false);
            }
        }
        Ok(self.kept == 0)
    }

    /// What a busy task awaits can be younger than the list of regions, and soon over. So it is read at once.
    fn read_with_callees(
        &mut self,
        mut tasks: Vec<u64>,
        regions: &Regions,
    ) -> Result<(), LayoutError> {
        loop {
            tasks.retain(|task| !self.nodes.iter().any(|nodes| nodes.contains_key(task)));
            if tasks.is_empty() || self.must_end() {
                return Ok(());
            }
            let nodes = self.read_steadily(&std::mem::take(&mut tasks), regions);
            self.catch_up()?;
            for (address, node) in nodes.into_iter().filter(|it| it.1.generation >= self.kept) {
                if let State::Suspended(_, awaited @ 1.., _) = node.state {
                    tasks.extend((regions.generation_of(awaited) == 0).then_some(awaited));
                }
                self.nodes[node.generation].insert(address, node);
            }
        }
    }

    /// Whether the region's tasks are known now.
    fn walk(&mut self, region: &Region) -> Result<bool, LayoutError> {
        let Region {
            start, generation, ..
        } = *region;
        // Survivors of the next younger generation come into its gaps and to its end.
        let feeder = generation.saturating_sub(1);
        let runs = match self.walked.get(&start) {
            _ if self.kept > feeder => return Ok(false),
            Some(walked) if walked.is_current && generation > 0 => return Ok(true),
            Some(walked) => walked.unseen(region.end),
            None => Vec::from_iter(std::iter::once(start..region.end)),
        };
        let found = self.walker.walk(&mut self.classes, &runs, generation == 0);
        self.catch_up()?;
        if self.kept > feeder {
            return Ok(false);
        }
        let earlier = self.walked.remove(&start);
        let (mut tasks, unread) = earlier.map_or((Vec::new(), 0), |it| (it.tasks, it.unread_bytes));
        // In the youngest generation, what could not be read is a gap, and has been tried again.
        let unread = if generation == 0 { 0 } else { unread };
        tasks.extend(found.tasks);
        let walked = Walked {
            generation,
            end: region.end,
            gaps: found.gaps,
            is_current: true,
            tasks,
            unread_bytes: unread + found.unread_bytes,
        };
        self.walked.insert(start, walked);
        Ok(true)
    }

    /// Reads each task until it is the same twice in a row.
    fn read_steadily(&mut self, tasks: &[u64], regions: &Regions) -> Vec<(u64, Node)> {
        let mut reader = NodeReader::new(&mut self.classes, &mut self.pages, regions);
        let mut open = Vec::from_iter(tasks.iter().map(|&task| (task, reader.read(task))));
        let mut steady = Vec::with_capacity(tasks.len());
        for _ in 0..TRIES {
            let mut reader = NodeReader::new(&mut self.classes, &mut self.pages, regions);
            steady.extend(open.extract_if(.., |(task, node)| {
                let before = std::mem::replace(node, reader.read(*task));
                before == *node
            }));
        }
        steady.extend(open.into_iter().map(|(task, Node { generation, .. })| {
            let node = Node {
                state: State::Changing,
                generation,
                ..Node::default()
            };
            (task, node)
        }));
        steady
    }
}
