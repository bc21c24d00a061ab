//! Names a stack as far as files do, and leaves the rest open for a JIT.

use awaitscope_stitch::{Names, Role};

use super::Place;
use super::generated::{HeldStacks, Slot};
use super::namer::Namer;
use super::stacks::Pending;

pub struct Slots<'a> {
    namer: &'a mut Namer,
    held: &'a mut HeldStacks,
    found: Vec<(Slot, Role)>,
}

impl<'a> Slots<'a> {
    pub fn new(namer: &'a mut Namer, held: &'a mut HeldStacks) -> Self {
        let found = Vec::new();
        Self { namer, held, found }
    }
}

impl Names for Slots<'_> {
    type Address = (Place, u64);
    type Frame = (Slot, Role);

    fn frames(&mut self, (place, address): (Place, u64), suspended: bool) -> &[Self::Frame] {
        self.found.clear();
        match (self.held).open_slot(place, address, || self.namer.unnamed(place)) {
            Some(slot) => self.found.push((slot, Role::App)),
            None => {
                let named = self.namer.frames(place, suspended).iter();
                (self.found).extend(named.map(|&(frame, role)| (frame.into(), role)));
            }
        }
        &self.found
    }

    fn role(&self, (_, role): Self::Frame) -> Role {
        role
    }

    fn same_function(&self, one: Self::Frame, other: Self::Frame) -> bool {
        match one.0.named().zip(other.0.named()) {
            Some((first, second)) => self.namer.same_function((first, one.1), (second, other.1)),
            None => one.0 == other.0,
        }
    }
}
