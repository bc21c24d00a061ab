//! Stands between a task and its executor's waker while waits are timed, to see the wake-up.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::timing::{Held, note_wake_of};

#[derive(Debug)]
pub struct Relay {
    task: Held,
    executor: Waker,
}

impl Relay {
    /// The waker to give to `task`. `kept` saves making one for each poll.
    #[inline(always)]
    pub fn waker<'a>(kept: &'a mut Option<Arc<Self>>, task: Held, executor: &Waker) -> Lent<'a> {
        let relay = match kept {
            Some(relay) if relay.task.id == task.id && relay.executor.will_wake(executor) => relay,
            _ => Self::renew(kept, task, executor),
        };
        // SAFETY: this copy of the `Arc` is never dropped, and `Lent` does not outlive the original.
        let copy = unsafe { Arc::from_raw(Arc::as_ptr(relay)) };
        Lent(ManuallyDrop::new(copy.into()), std::marker::PhantomData)
    }

    #[cold]
    fn renew<'a>(
        kept: &'a mut Option<Arc<Self>>,
        task: Held,
        executor: &Waker,
    ) -> &'a mut Arc<Self> {
        let executor = executor.clone();
        kept.insert(Arc::new(Self { task, executor }))
    }
}

/// A waker that has not counted itself as an owner.
pub struct Lent<'a>(ManuallyDrop<Waker>, std::marker::PhantomData<&'a Relay>);

impl Lent<'_> {
    #[inline(always)]
    pub fn get(&self) -> &Waker {
        &self.0
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        note_wake_of(self.task, false);
        self.executor.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        note_wake_of(self.task, true);
        self.executor.wake_by_ref();
    }
}
