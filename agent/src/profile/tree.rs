//! Stacks as a tree, so that memory grows with the distinct paths.

use std::hash::Hash;
use std::ops::BitOr;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::FrameId;

/// One more than the index of its leaf among the nodes. A caller's is lower than its callee's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

/// What a frame is in one stack. Captures store these bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(pub u8);

impl Flags {
    pub const NONE: Self = Self(0);
    /// It is suspended, and on no thread's stack.
    pub const WAITING: Self = Self(1);
    /// Its caller has spawned it, and may have ended since.
    pub const SPAWNED: Self = Self(2);
    /// It is not the app's own code.
    pub const LIBRARY: Self = Self(4);
    /// A closure right under its function. Without lines it would look like recursion, so it then
    /// takes its caller's place.
    pub const CLOSURE: Self = Self(8);

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    pub fn when(self, is_so: bool) -> Self {
        if is_so { self } else { Self::NONE }
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node<F = FrameId> {
    pub caller: StackId,
    pub frame: F,
    pub flags: Flags,
}

#[derive(Debug)]
pub struct Tree<F = FrameId>(IndexSet<Node<F>, FxBuildHasher>);

impl<F> Default for Tree<F> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<F: Copy + Eq + Hash> Tree<F> {
    pub fn insert(&mut self, node: Node<F>) -> StackId {
        StackId(self.0.insert_full(node).0 as u32 + 1)
    }

    /// `stack` is root first.
    pub fn insert_all(&mut self, stack: impl IntoIterator<Item = (F, Flags)>) -> StackId {
        let callee = |caller, (frame, flags)| {
            self.insert(Node {
                caller,
                frame,
                flags,
            })
        };
        stack.into_iter().fold(StackId::EMPTY, callee)
    }

    /// The same if it is there already.
    pub fn find(&self, stack: &[(F, Flags)]) -> Option<StackId> {
        let callee = |caller, &(frame, flags): &(F, Flags)| {
            let index = self.0.get_index_of(&Node {
                caller,
                frame,
                flags,
            })?;
            Some(StackId(index as u32 + 1))
        };
        stack.iter().try_fold(StackId::EMPTY, callee)
    }

    /// Callers come before their callees.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<F>> + Clone {
        self.0.iter().copied()
    }

    pub fn leaf(&self, stack: StackId) -> Option<Node<F>> {
        (stack.0.checked_sub(1)).map(|index| self.0[index as usize])
    }

    /// Leaf first.
    pub fn upwards(&self, stack: StackId) -> impl Iterator<Item = Node<F>> {
        std::iter::successors(self.leaf(stack), |node| self.leaf(node.caller))
    }

    /// Root first, as it is shown with or without `lines`.
    pub fn path(&self, stack: StackId, lines: bool) -> Vec<Node<F>> {
        let mut path: Vec<Node<F>> = Vec::new();
        let mut is_replaced = false;
        for node in self.upwards(stack) {
            match path.last_mut().filter(|_| is_replaced) {
                Some(closure) => closure.flags = closure.flags | node.flags,
                None => path.push(node),
            }
            is_replaced = !lines && node.flags.has(Flags::CLOSURE);
        }
        path.reverse();
        path
    }
}
