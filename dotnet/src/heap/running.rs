//! Picks, from the tasks and boxes that a stack points at, the one that its resumed frame runs.
//!
//! The right one is always among them, so it is enough that no other fits as well.

use super::chain;
use super::evidence::{Candidate, Evidence, HELD, Link};
use super::lessons::Kind;
use super::role::Role;
use super::types::{Machine, Type};
use super::view::View;
use super::{AsyncMethod, Shortfall};

const RUNNING: i32 = -1;
const FINISHED: i32 = -2;

/// What a thread runs.
#[derive(Debug)]
pub struct Running<'a> {
    pub candidate: &'a Candidate<'a>,
    /// Its place in the candidate's chain.
    pub link: usize,
    /// The resumed method, if its frame is missing from the stack.
    pub hidden: Option<AsyncMethod>,
}

/// One sample. The roles are those of its frames.
pub struct Picker<'a, 'c> {
    pub view: View<'c>,
    pub evidence: &'a Evidence<'a>,
    pub roles: &'c [Role],
    pub frames: &'c [u64],
}

impl<'a> Picker<'a, '_> {
    /// The boxes whose state machine `frame` points at.
    pub fn boxes_in(
        &mut self,
        frame: usize,
    ) -> Result<Vec<(&'a Candidate<'a>, Type, Machine)>, Shortfall> {
        let mut boxes = Vec::new();
        for candidate in &self.evidence.candidates {
            if !candidate
                .sightings
                .iter()
                .any(|&(at, offset)| at == frame && offset != 0)
            {
                continue;
            }
            let found = self.view.type_of(candidate.of_type)?;
            let is_this = |machine: &Machine| {
                candidate.is_sighted(frame, machine.this.map_or(HELD, u32::from))
            };
            boxes.extend(
                found
                    .machine
                    .filter(is_this)
                    .map(|machine| (candidate, found, machine)),
            );
        }
        Ok(boxes)
    }

    /// `None` if only the task library is at work, before or after the method.
    pub fn machine(
        &mut self,
        frame: usize,
        hidden: bool,
    ) -> Result<Option<Running<'a>>, Shortfall> {
        let mut boxes = self.boxes_in(frame)?;
        if !hidden {
            let body = self.view.move_next_at(self.frames[frame])?;
            if self.frames[frame] < body.prolog_end {
                return Err(Shortfall::NoBox);
            }
            boxes.retain(|(_, _, machine)| machine.definition == body.machine);
        } else if boxes.is_empty() && !self.roles[..=frame].iter().any(|role| role.is_work()) {
            return Ok(None);
        }
        let (candidate, found, machine) = only(boxes)?;
        let own = candidate.objects().next().ok_or(Shortfall::TooLong)?;
        let state = chain::state(own, &found);
        if state == Some(FINISHED) {
            return Ok(None);
        }
        // Nothing else shows that a hidden frame is there at all.
        if hidden && state != Some(RUNNING) {
            return Err(if state.is_some() {
                Shortfall::NoBox
            } else {
                Shortfall::NewType
            });
        }
        // Once it has handed itself to an awaiter, it can go on, finish and start again elsewhere.
        let suspends = frame > 0 && self.roles[frame - 1] == Role::Plumbing;
        if machine.is_reused && (suspends || state.is_some_and(|state| state != RUNNING)) {
            return Err(Shortfall::Recycled);
        }
        Ok(Some(Running {
            candidate,
            link: 0,
            hidden: hidden.then(|| machine.at(None)),
        }))
    }

    pub fn delegate(&mut self, frame: usize) -> Result<Running<'a>, Shortfall> {
        let candidates = self.evidence.candidates.iter();
        let running = candidates
            .filter(|candidate| candidate.runs_delegate && candidate.is_sighted(frame, 0));
        Ok(Running {
            candidate: only(running.collect())?,
            link: 0,
            hidden: None,
        })
    }

    /// The state of the loop whose worker `frame` has started.
    pub fn parallel_loop(&mut self, frame: usize) -> Result<Running<'a>, Shortfall> {
        let mut loops = Vec::new();
        for candidate in &self.evidence.candidates {
            let found = self.view.type_of(candidate.of_type);
            if candidate.is_sighted(frame, 0) && found.is_ok_and(|it| it.is_parallel_loop) {
                loops.push(candidate);
            }
        }
        Ok(Running {
            candidate: only(loops)?,
            link: 0,
            hidden: None,
        })
    }

    /// The loop in `frame` keeps its task and the current continuation for its exception handler.
    /// That continuation must resume the stub at `kept`, or the method inside it.
    pub fn runtime_task(&mut self, frame: usize, kept: usize) -> Result<Running<'a>, Shortfall> {
        let [callee, stub] = [kept - 1, kept].map(|frame| self.view.method_at(self.frames[frame]));
        let mut fits = Vec::new();
        for candidate in &self.evidence.candidates {
            if !candidate.is_sighted(frame, 0)
                || self.view.type_of(candidate.of_type)?.shape.kind != Kind::RuntimeTask
            {
                continue;
            }
            if !candidate.shape_known {
                return Err(Shortfall::NewType);
            }
            for (link, continuation) in candidate.chain.iter().enumerate().skip(1) {
                let Link::Continuation(continuation) = continuation else {
                    break;
                };
                if continuation.resume == 0 || !continuation.frames.contains(&frame) {
                    continue;
                }
                let resumed = self.view.resumed_by(continuation.resume)?;
                let is_visible = callee == Some(resumed.body.method);
                if stub == Some(resumed.stub) || is_visible && self.roles[kept] == Role::ResumeLoop
                {
                    let hidden = resumed.at(None).filter(|_| !is_visible);
                    fits.push(Running {
                        candidate,
                        link,
                        hidden,
                    });
                }
            }
        }
        only(fits)
    }
}

fn only<T>(mut fits: Vec<T>) -> Result<T, Shortfall> {
    match fits.pop() {
        None => Err(Shortfall::NoBox),
        Some(one) if fits.is_empty() => Ok(one),
        Some(_) => Err(Shortfall::SeveralBoxes),
    }
}
