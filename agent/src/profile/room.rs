//! Bounds a profile's memory. A target chooses its stacks, and can make each one new.

use awaitscope_proc::memory;
use rustc_hash::FxHashMap;

use super::{Flags, Frame, FrameId, Kind, Profile, StackId};

/// The root of a stack that there was no room for. Only its leaf follows.
pub const TOO_MANY_STACKS: &str = "[too many stacks]";

// Each with the slack of its table, and with what a writer of a file adds.
const NODE_BYTES: usize = 48;
const FRAME_BYTES: usize = 256;
const THREAD_BYTES: usize = 256;
const TOTAL_BYTES: usize = 128;
const SAMPLE_BYTES: usize = 64;
const LISTED_FRAME_BYTES: usize = 24;
/// The last quarter is for the processes that have taken less than this part each.
const MODEST_PARTS: usize = 16;

/// What the writers of the outputs hold of each distinct stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spelling {
    /// Its leaf in a tree.
    #[default]
    Tree,
    /// A number for each frame.
    Numbers,
    /// The text of each frame.
    Text,
}

#[derive(Debug)]
pub struct Room {
    most: usize,
    spelling: Spelling,
    frame_bytes: usize,
    pub(super) spelled_bytes: usize,
    by_process: FxHashMap<u32, usize>,
    /// The process whose sample is being added, and the profile's size before that.
    turn: Option<(u32, usize)>,
    /// For that process.
    is_full: bool,
}

impl Default for Room {
    fn default() -> Self {
        Self::alone(Spelling::Tree)
    }
}

impl Room {
    /// For a command that holds little else.
    pub fn alone(spelling: Spelling) -> Self {
        Self::new(memory::share(4) * 3, spelling)
    }

    pub fn new(most: usize, spelling: Spelling) -> Self {
        Self {
            most,
            spelling,
            frame_bytes: 0,
            spelled_bytes: 0,
            by_process: FxHashMap::default(),
            turn: None,
            is_full: false,
        }
    }

    pub fn most(&self) -> usize {
        self.most
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn emptied(&self) -> Self {
        Self::new(self.most, self.spelling)
    }
}

impl Profile {
    /// About what it takes, by the time that its outputs are written.
    pub fn bytes(&self) -> usize {
        self.nodes().len() * NODE_BYTES
            + self.threads.len() * THREAD_BYTES
            + self.totals.len() * TOTAL_BYTES
            + self.samples().len() * SAMPLE_BYTES
            + self.room.frame_bytes
            + self.room.spelled_bytes
    }

    /// What is added from now on is of the process `pid`, and is cut short if that has no room left.
    pub fn turn_to(&mut self, pid: u32) {
        let (bytes, room) = (self.bytes(), &mut self.room);
        if let Some((last, before)) = room.turn.replace((pid, bytes))
            && before < bytes.min(room.most)
        {
            *room.by_process.entry(last).or_default() += bytes - before;
        }
        let is_modest = || room.by_process.get(&pid) < Some(&(room.most / MODEST_PARTS));
        room.is_full = bytes >= room.most || bytes >= room.most / 4 * 3 && !is_modest();
    }

    pub fn intern(&mut self, frame: Frame) -> FrameId {
        if self.room.is_full && frame.kind != Kind::Marker && !self.frames.contains(&frame) {
            return self.intern(marker());
        }
        let bytes = FRAME_BYTES + 2 * frame.name.len();
        let (index, is_new) = self.frames.insert_full(frame);
        self.room.frame_bytes += bytes * usize::from(is_new);
        FrameId(index as u32)
    }

    /// `stack` is root first.
    pub fn insert_stack(&mut self, stack: Vec<(FrameId, Flags)>) -> StackId {
        if !self.room.is_full {
            return self.tree.insert_all(stack);
        }
        (self.tree.find(&stack)).unwrap_or_else(|| self.cut_short(stack.last().map(|it| it.0)))
    }

    pub(super) fn cut_short(&mut self, leaf: Option<FrameId>) -> StackId {
        let root = self.intern(marker());
        let frames = std::iter::once(root).chain(leaf.filter(|&leaf| leaf != root));
        self.tree.insert_all(frames.map(|it| (it, Flags::NONE)))
    }

    /// What the writers will hold for an entry of the totals.
    pub(super) fn spelled_bytes(&self, stack: StackId) -> usize {
        let text = |frame: &Frame| {
            let file = frame.file.as_ref().filter(|_| self.view.lines);
            frame.name.len() + file.map_or(0, |it| it.len())
        };
        let nodes = self.tree.upwards(stack);
        match self.room.spelling {
            Spelling::Tree => 0,
            Spelling::Numbers => nodes.count() * LISTED_FRAME_BYTES,
            Spelling::Text => nodes
                .map(|it| LISTED_FRAME_BYTES + 2 * text(self.frame(it.frame)))
                .sum(),
        }
    }

    /// Tells the stacks that were cut short, if there is any.
    pub fn cut_stacks(&self) -> Option<impl Fn(StackId) -> bool> {
        let root = FrameId(self.frames.get_index_of(&marker())? as u32);
        Some(move |stack| self.tree.upwards(stack).take(2).any(|it| it.frame == root))
    }

    /// Their weight, as a `.folded` file counts it.
    pub fn cut_weight(&self) -> u64 {
        self.cut_stacks().map_or(0, |is_cut| {
            let weights = self.totals().filter(|it| is_cut(it.1)).map(|it| it.2);
            self.scale.shown(weights.fold(0, u64::saturating_add))
        })
    }
}

fn marker() -> Frame {
    Frame::bare(TOO_MANY_STACKS, Kind::Marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_process_is_cut_short_and_leaves_room_for_a_modest_one() {
        let mut profile = Profile::for_test();
        profile.room = Room::new(4 << 20, Spelling::Text);
        let mut add = |pid, callers: [u32; 20]| {
            profile.turn_to(pid);
            let names = callers
                .map(|it| format!("f{it}"))
                .into_iter()
                .chain(["leaf".into()]);
            let frames =
                Vec::from_iter(names.map(|it| profile.intern(Frame::bare(it, Kind::Native))));
            profile.add_for_test(pid, &frames);
        };
        (0..5000).for_each(|round| add(1, std::array::from_fn(|at| round * 20 + at as u32)));
        add(1, std::array::from_fn(|at| at as u32));
        add(2, [u32::MAX; 20]);

        assert!(profile.bytes() < 4 << 20);
        assert_eq!(profile.total(), 5002);
        let stacks = Vec::from_iter(profile.stacks().map(|(process, stack, weight)| {
            let names = stack.iter().map(|&it| &*profile.frame(it).name);
            (process.pid, Vec::from_iter(names), weight)
        }));
        assert_eq!((stacks[0].1.len(), stacks[0].2), (21, 2));
        let [.., cut, modest] = &stacks[..] else {
            panic!()
        };
        assert_eq!(
            *cut,
            (1, vec![TOO_MANY_STACKS, "leaf"], profile.cut_weight())
        );
        assert!(cut.2 > 4000 && modest.0 == 2 && modest.1.len() == 21);
    }
}
