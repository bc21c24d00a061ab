//! The waits of tasks that a ring tells of.

use super::Capture;

impl Capture {
    pub(super) fn pass_on_waits(&mut self) {}

    pub(super) fn end_waits(&mut self) {
        if self.rings.mode.has_waits() {
            self.pass_on_waits();
        }
    }
}
