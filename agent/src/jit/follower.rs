//! The thread that reads what JITs write. The capture thread must not wait for a large file, and the
//! naming thread can be seconds behind.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::JitNames;

const PAUSE: Duration = Duration::from_millis(50);

static FOLLOWER: LazyLock<Sender<Arc<JitNames>>> = LazyLock::new(|| {
    let (sender, new) = channel();
    let thread = std::thread::Builder::new().name("jits".into());
    // Without it the files are still read once, at the end.
    let _ = thread.spawn(move || run(&new));
    sender
});

/// Reads the files now and again, until their process has ended.
pub fn follow(names: &Arc<JitNames>) {
    let _ = FOLLOWER.send(Arc::clone(names));
}

fn run(new: &Receiver<Arc<JitNames>>) {
    let mut followed = Vec::new();
    while let Ok(first) = new.recv() {
        followed.push(first);
        while !followed.is_empty() {
            followed.retain(|names| names.read_on());
            let next = Instant::now() + PAUSE;
            while let Some(left) = next.checked_duration_since(Instant::now())
                && let Ok(names) = new.recv_timeout(left)
            {
                followed.extend(names.read_on().then_some(names));
            }
        }
    }
}
