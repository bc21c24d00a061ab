//! The capture thread has little work, but what it does late is lost: the buffers fill, and short
//! processes take their files with them. A fair share among hundreds of busy ones is too little.

use rustix::process::{getpriority_process, setpriority_process};

const NICENESS: i32 = -15;

/// While this lives, the calling thread goes before others. Its new children would too.
pub struct Precedence(());

impl Precedence {
    /// `None` without `CAP_SYS_NICE`, or if the user has chosen a niceness.
    pub fn take() -> Option<Self> {
        // On Linux these concern one thread.
        (getpriority_process(None) == Ok(0))
            .then(|| setpriority_process(None, NICENESS).ok())??;
        Some(Self(()))
    }
}

impl Drop for Precedence {
    fn drop(&mut self) {
        // To become nicer needs no right.
        let _ = setpriority_process(None, 0);
    }
}
