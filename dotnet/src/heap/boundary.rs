//! Finds the innermost place in a stack where the runtime resumed or started async work.
//!
//! A method without a frame pointer hides its caller from the walk, and the caller's part of the
//! stack then counts as its own. So any one frame may be missing, the resumed method's among them.

use super::role::Role;

/// Numbers are those of frames, from the leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The thread runs no async code, or a plain callback.
    None,
    /// The thread pool or the task library works for itself.
    Executor,
    /// `frame` is a resumed `MoveNext`, or else it hides one.
    Machine { frame: usize, hidden: bool },
    /// `frame` runs a task's delegate, to which the first `kept` frames belong.
    Delegate { frame: usize, kept: usize },
    /// `frame` has started a worker of a parallel loop, which has not suspended yet.
    Worker { frame: usize },
    /// `frame` is or hides the loop of a runtime-async task, which has resumed the first `kept` frames.
    Runtime { frame: usize, kept: usize },
}

/// The result of the search.
#[derive(Debug, PartialEq, Eq)]
pub struct Found {
    pub boundary: Boundary,
    /// Frames inside it that an execution context runs. Each could hide a pooled state machine.
    pub callbacks: Vec<usize>,
    /// Frames of unknown code inside it could be another boundary.
    pub past_unknown: bool,
}

pub fn find(roles: &[Role]) -> Found {
    let mut found = Found {
        boundary: Boundary::None,
        callbacks: Vec::new(),
        past_unknown: false,
    };
    for (frame, role) in roles.iter().enumerate() {
        let (inner, outer) = roles.split_at(frame);
        let boundary = match role {
            // Stubs have no events, so one such frame alone means nothing: a resume takes several.
            Role::Unknown => {
                found.past_unknown |=
                    matches!(inner, [.., Role::MoveNext] | [_, .., Role::Unknown]);
                None
            }
            Role::Context | Role::BoxCallback | Role::Box => {
                at_box(inner, outer, &mut found.callbacks)
            }
            Role::Delegate => at_delegate(inner, outer),
            Role::Worker => Some(match inner.contains(&Role::MoveNext) {
                true => Boundary::Worker { frame },
                false => Boundary::Executor,
            }),
            Role::ResumeStub | Role::ResumeLoop => Some(at_runtime_task(inner, outer)),
            Role::Dispatcher => Some(visible_machine(inner).unwrap_or(
                match inner.iter().any(|role| role.is_work()) {
                    true => Boundary::None,
                    false => Boundary::Executor,
                },
            )),
            _ => None,
        };
        if let Some(boundary) = boundary {
            found.boundary = boundary;
            return found;
        }
    }
    // With no boundary at all, nothing hints at async code.
    found.past_unknown = false;
    found
}

/// How many frames are left without the methods whose ends resumed the innermost one. Its box would
/// mark that place, but the JIT can inline it, and the walk can step over it.
pub fn innermost_chain(roles: &[Role]) -> usize {
    let after = |from: usize, is: fn(Role) -> bool| (from..roles.len()).find(|&it| is(roles[it]));
    after(0, |role| role.is_work() || role == Role::Context)
        .and_then(|resumed| after(resumed, |role| role == Role::Dispatcher))
        .filter(|&resumer| after(resumer, Role::is_work).is_some())
        .unwrap_or(roles.len())
}

fn visible_machine(inner: &[Role]) -> Option<Boundary> {
    (inner.last() == Some(&Role::MoveNext)).then(|| Boundary::Machine {
        frame: inner.len() - 1,
        hidden: false,
    })
}

fn at_box(inner: &[Role], outer: &[Role], callbacks: &mut Vec<usize>) -> Option<Boundary> {
    let runner = outer.iter().find(|&&role| role != Role::Context);
    if runner == Some(&Role::Delegate) {
        return None;
    }
    if let Some(machine) = visible_machine(inner) {
        return Some(machine);
    }
    let frame = inner.len().checked_sub(1);
    if !matches!(runner, Some(Role::Box | Role::BoxCallback)) {
        callbacks.extend(frame);
        return None;
    }
    Some(match frame {
        Some(frame) if !matches!(inner[frame], Role::Plumbing | Role::Native) => {
            Boundary::Machine {
                frame,
                hidden: true,
            }
        }
        _ => Boundary::Executor,
    })
}

fn at_delegate(inner: &[Role], outer: &[Role]) -> Option<Boundary> {
    if outer[1..].iter().find(|&&role| role != Role::Plumbing) == Some(&Role::Blocking) {
        return None;
    }
    let own = |role: &Role| !matches!(role, Role::Plumbing | Role::Context);
    Some(match inner.iter().rposition(own) {
        Some(last) if inner.iter().any(|role| role.is_work()) => Boundary::Delegate {
            frame: inner.len(),
            kept: last + 1,
        },
        _ => Boundary::Executor,
    })
}

fn at_runtime_task(inner: &[Role], outer: &[Role]) -> Boundary {
    let kept = inner.len();
    match (inner.last(), outer) {
        (None, _) => Boundary::Executor,
        (_, [Role::ResumeStub, Role::ResumeLoop, ..]) => Boundary::Runtime {
            frame: kept + 1,
            kept,
        },
        (_, [Role::ResumeStub, ..]) | (Some(Role::App), _) => {
            Boundary::Runtime { frame: kept, kept }
        }
        _ => Boundary::Executor,
    }
}

#[cfg(test)]
mod tests {
    use super::Role::*;
    use super::{Boundary, find, innermost_chain};

    #[test]
    fn the_innermost_boundary_counts() {
        let machine = |frame, hidden| Boundary::Machine { frame, hidden };
        for (roles, boundary) in [
            (&[App, App, Native][..], Boundary::None),
            (&[Native, Plumbing, Dispatcher], Boundary::Executor),
            (&[App, Context, Plumbing, Dispatcher], Boundary::None),
            (
                &[App, MoveNext, Context, Box, Dispatcher],
                machine(1, false),
            ),
            (&[App, BoxCallback, Context, Box], machine(0, true)),
            (&[Plumbing, Context, Box], Boundary::Executor),
            // One that was started, not resumed, is a plain call.
            (
                &[MoveNext, Plumbing, App, MoveNext, Context],
                machine(3, false),
            ),
            (
                &[MoveNext, Context, Box, Dispatcher, MoveNext, Context, Box],
                machine(0, false),
            ),
            (
                &[Plumbing, Dispatcher, MoveNext, Context, Box],
                Boundary::Executor,
            ),
            (
                &[App, Plumbing, Context, Delegate, Dispatcher],
                Boundary::Delegate { frame: 3, kept: 1 },
            ),
            (
                &[App, Context, Delegate, Plumbing, Blocking, MoveNext, Box],
                machine(5, false),
            ),
            (
                &[App, ResumeStub, ResumeLoop],
                Boundary::Runtime { frame: 2, kept: 1 },
            ),
            (
                &[App, ResumeStub, Dispatcher],
                Boundary::Runtime { frame: 1, kept: 1 },
            ),
            (&[Plumbing, ResumeLoop], Boundary::Executor),
            (
                &[App, MoveNext, Plumbing, Worker, Context, Delegate],
                Boundary::Worker { frame: 3 },
            ),
            (&[Plumbing, Worker, Dispatcher], Boundary::Executor),
        ] {
            assert_eq!(find(roles).boundary, boundary, "{roles:?}");
        }
    }

    #[test]
    fn a_method_that_has_ended_does_not_call_the_one_that_it_resumes() {
        let ended = [Dispatcher, Plumbing, MoveNext, Context, Box, Dispatcher];
        for resumed in [
            &[Plumbing, MoveNext, BoxCallback, Context, Box][..],
            &[Plumbing, Dispatcher, MoveNext, Context],
            &[Plumbing, MoveNext],
            &[Plumbing, Context],
        ] {
            assert_eq!(innermost_chain(&[resumed, &ended].concat()), resumed.len());
        }
        assert_eq!(innermost_chain(&ended), ended.len());
    }

    #[test]
    fn unknown_code_matters_only_inside_a_boundary() {
        assert!(find(&[MoveNext, Unknown, MoveNext, Box]).past_unknown);
        assert!(find(&[App, Unknown, Unknown, MoveNext, Box]).past_unknown);
        assert!(!find(&[Native, Unknown, MoveNext, Box]).past_unknown);
        assert!(!find(&[Unknown, MoveNext, Box, Unknown]).past_unknown);
        assert!(!find(&[App, Unknown, Unknown, Native]).past_unknown);
    }
}
