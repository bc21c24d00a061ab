//! The identity of a task or a chain of continuations.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::{ChainId, Keywords, Record};

use crate::dispatch::Dispatcher;
use crate::origin;
use crate::platform::Site;
use crate::thread::Thread;

#[derive(Debug, Default)]
pub(crate) struct Context {
    pub origin: ChainId,
    /// 0 until an agent asks for ids.
    pub id: u64,
}

impl Context {
    /// A context whose origin is the stack of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        Self::at(&Site::here())
    }

    #[inline(never)]
    pub fn at(site: &Site) -> Self {
        match Thread::with(|thread| origin::known(thread, site)) {
            Some(origin) => Self { origin, id: 0 },
            None => Self::capture(site),
        }
    }

    #[inline(never)]
    fn capture(site: &Site) -> Self {
        Thread::with(|thread| {
            let origin = origin::capture(thread, site);
            let mut id = 0;
            thread.record(|batch, keywords| {
                if keywords.contains(Keywords::LIFECYCLE) {
                    id = new_id();
                    let parent = thread.innermost(|outer| outer.map_or(0, Dispatcher::id));
                    crate::sync_point::push_time(batch, keywords);
                    batch.push(&Record::CreateContext { id, parent });
                    batch.push(&Record::CreateCallstack { origin });
                }
            });
            Self { origin, id }
        })
    }
}

pub(crate) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
