//! Weighs the evidence for the code after each call.
//!
//! A call may never return, and then what follows it is other code with another frame. So paths
//! are cut into parts at calls, and each part is a hypothesis that can fail alone.

/// As a part's number: the caller, and all code whose rules are settled.
pub(super) const OUTSIDE: usize = 0;
pub(super) const FIRST: usize = 1;

#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    pub parent: usize,
    /// The call before it may not return, so it needs evidence.
    pub is_doubtful: bool,
    /// Something after it went wrong, so it needs evidence.
    pub is_suspect: bool,
    /// Whether its evidence speaks for the code before the call too.
    pub vouches: bool,
    /// Whether the stack was aligned at that call.
    pub was_aligned: Option<bool>,
    /// The earliest part that it or its sequels run into, with a frame that fits there.
    pub reaches: usize,
}

/// In the order in which they are followed, so each comes after its parent.
pub(super) struct Parts(Vec<Part>);

impl Parts {
    pub fn new() -> Self {
        Self(vec![Part::default()])
    }

    /// Returns its number.
    pub fn begin(&mut self, part: Part) -> usize {
        let reaches = usize::MAX;
        self.0.push(Part { reaches, ..part });
        self.current()
    }

    pub fn abandon(&mut self) {
        self.0.pop();
    }

    pub fn current(&self) -> usize {
        self.0.len() - 1
    }

    pub fn last(&self) -> Part {
        self.0[self.current()]
    }

    /// The current part has run into `other`.
    pub fn reach(&mut self, other: usize) {
        self.credit(self.current(), other);
    }

    fn credit(&mut self, part: usize, reached: usize) {
        let reaches = &mut self.0[part].reaches;
        *reaches = reached.min(*reaches);
    }

    /// Blames `part` and those before it, back to a call that was in doubt anyway.
    pub fn suspect(&mut self, mut part: usize) {
        while part != OUTSIDE && !std::mem::replace(&mut self.0[part].is_suspect, true) {
            if self.0[part].is_doubtful {
                break;
            }
            part = self.0[part].parent;
        }
    }

    /// Credits each part with what its sequels reach, and returns the first.
    pub fn gather_evidence(&mut self) -> Part {
        for number in (FIRST..self.0.len()).rev() {
            let part = self.0[number];
            if part.vouches {
                self.credit(part.parent, part.reaches);
            }
        }
        self.0[FIRST]
    }

    /// For each part, whether it stands if the first does.
    pub fn kept(&self) -> Vec<bool> {
        let mut kept = vec![true; self.0.len()];
        for (number, part) in self.0.iter().enumerate().skip(FIRST + 1) {
            let needs_evidence = part.is_doubtful || part.is_suspect;
            kept[number] = kept[part.parent] && (!needs_evidence || part.reaches < number);
        }
        kept
    }
}
