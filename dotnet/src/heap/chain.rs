//! Turns the objects of a chain into waiting callers.

use super::evidence::{Candidate, End, Link, Object};
use super::lessons::Kind;
use super::types::Type;
use super::view::View;
use super::{AsyncMethod, Layout, Shortfall};

/// The callers of what runs, innermost first.
#[derive(Debug, Default)]
pub struct Callers {
    pub methods: Vec<AsyncMethod>,
    pub shortfall: Option<Shortfall>,
}

impl Callers {
    /// `running` is the index of the link that runs.
    pub fn of(view: &mut View<'_>, candidate: &Candidate<'_>, running: usize) -> Self {
        let mut methods = Vec::new();
        let shortfall = follow(view, candidate, running, &mut methods).err();
        Self { methods, shortfall }
    }
}

fn follow(
    view: &mut View<'_>,
    candidate: &Candidate<'_>,
    running: usize,
    methods: &mut Vec<AsyncMethod>,
) -> Result<(), Shortfall> {
    for (index, link) in candidate.chain.iter().enumerate() {
        match link {
            // The last of a list has no stub, and only takes the result.
            Link::Continuation(continuation) if index > running && continuation.resume != 0 => {
                methods.extend(
                    view.resumed_by(continuation.resume)?
                        .at(Some(continuation.state)),
                );
            }
            Link::Continuation(_) => {}
            Link::Object(object) => {
                let found = view.type_of(object.of_type)?;
                if found.shape.kind == Kind::Other {
                    return if found.is_root {
                        Ok(())
                    } else {
                        Err(Shortfall::Callback)
                    };
                }
                if let Some(machine) = found.machine.filter(|_| index > running) {
                    let state = state(object, &found).map(u32::try_from).transpose();
                    methods.push(machine.at(state.map_err(|_| Shortfall::CallerRuns)?));
                }
                if !was_followed(object, &found, view.catalog.layout) {
                    return Err(Shortfall::NewType);
                }
            }
        }
    }
    match candidate.end {
        End::NoWaiter => Ok(()),
        End::Other => Err(Shortfall::Callback),
        End::Several => Err(Shortfall::SeveralWaiters),
        End::Unreadable => Err(Shortfall::Unreadable),
        End::TooLong => Err(Shortfall::TooLong),
    }
}

/// Without a shape, the BPF program goes on only from a task, and as from a plain one.
fn was_followed(object: &Object<'_>, found: &Type, layout: Layout) -> bool {
    let is_plain_task =
        matches!(found.shape.kind, Kind::Task | Kind::Box) && !object.raw.is_empty();
    object.shape_known || is_plain_task && found.shape.next == layout.task_continuation
}

/// The state of a box's state machine: -1 while it runs, -2 once it has finished.
pub fn state(object: &Object<'_>, found: &Type) -> Option<i32> {
    let is_in_raw = found.shape.state != 0 && found.shape.inner == 0;
    object
        .state
        .or_else(|| object.raw_number(found.shape.state).filter(|_| is_in_raw))
}
