//! Stops a parser that has no way to be stopped, by blanking its input.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// An input is blanked in the second tick that finds it.
const TICK: Duration = Duration::from_millis(10);
/// The thread ends after so many ticks with nothing to watch.
const IDLE_TICKS: u32 = 10;

struct Watched {
    /// Each with whether a tick has found it.
    inputs: Vec<(Arc<[AtomicU8]>, bool)>,
    ticks_left: u32,
}

static WATCHED: Mutex<Watched> = Mutex::new(Watched {
    inputs: Vec::new(),
    ticks_left: 0,
});

fn watched() -> MutexGuard<'static, Watched> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub enum Stopped {
    /// `parse` took over a tick of wall time.
    Late,
    /// There is no thread to watch it, so `parse` has not run.
    Unwatched,
}

/// What `parse` makes of a copy of `text`. It must end soon if that turns into zeros.
pub fn watch<T>(text: &str, parse: impl FnOnce(&[u8]) -> T) -> Result<T, Stopped> {
    let input: Arc<[AtomicU8]> = text.bytes().map(AtomicU8::new).collect();
    {
        let mut watched = watched();
        if watched.ticks_left == 0 {
            let thread = std::thread::Builder::new().name("demangle-watch".into());
            thread.spawn(run).map_err(|_| Stopped::Unwatched)?;
        }
        watched.ticks_left = IDLE_TICKS;
        watched.inputs.push((Arc::clone(&input), false));
    }
    // SAFETY: `AtomicU8` has the layout of `u8`, and `input` outlives the slice. Its bytes can turn
    // into zeros under the parser, as those of a mapped file do when that is cut short. The parser
    // checks each length as it uses it, zeros are valid UTF-8, and its result is then thrown away.
    let result = parse(unsafe { std::slice::from_raw_parts(input.as_ptr().cast(), input.len()) });
    let inputs = &mut watched().inputs;
    let place = inputs.iter().position(|(it, _)| Arc::ptr_eq(it, &input));
    inputs.swap_remove(place.ok_or(Stopped::Late)?);
    Ok(result)
}

fn run() {
    loop {
        std::thread::sleep(TICK);
        let mut watched = watched();
        watched.inputs.retain_mut(|(input, was_found)| {
            if *was_found {
                input.iter().for_each(|byte| byte.store(0, Relaxed));
            }
            !std::mem::replace(was_found, true)
        });
        // The last input came `IDLE_TICKS` ago, so none is left by then.
        watched.ticks_left -= 1;
        if watched.ticks_left == 0 {
            return;
        }
    }
}
