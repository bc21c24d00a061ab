//! C++ symbols, in bounded time and memory. One that would take more stays mangled.
//!
//! `cpp_demangle` bounds only its depth. It backtracks, so each level of a symbol that is wrong at
//! its innermost place doubles the time. And each back reference can double the name.

use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use awaitscope_proc::thread_cpu_time;
use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::watchdog::{Stopped, watch};

/// Of CPU time. A real symbol takes some microseconds.
const LONGEST_PARSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
struct Limits {
    depth: u32,
    name_bytes: usize,
}

const USUAL: Limits = Limits {
    depth: 96,
    name_bytes: 64 << 10,
};
/// With these nothing is slow, and simple symbols still get their names.
const STRICT: Limits = Limits {
    depth: 12,
    name_bytes: 1 << 10,
};

static WASTE: Mutex<Waste> = Mutex::new(Waste { repaid: None });

/// The time that went to symbols past the limits. It may be a twentieth of all, and a second at once.
struct Waste {
    repaid: Option<Instant>,
}

impl Waste {
    const SHARE: u32 = 20;
    const AT_ONCE: Duration = Duration::from_secs(1);

    fn add(&mut self, time: Duration, now: Instant) {
        self.repaid = Some(self.repaid.unwrap_or(now).max(now) + time * Self::SHARE);
    }

    fn is_too_much(&self, now: impl FnOnce() -> Instant) -> bool {
        (self.repaid).is_some_and(|repaid| repaid > now() + Self::AT_ONCE * Self::SHARE)
    }
}

fn waste() -> MutexGuard<'static, Waste> {
    WASTE.lock().unwrap_or_else(PoisonError::into_inner)
}

struct TooLong;

pub fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix, a C function named `f` would read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let strictly = || name(symbol.as_bytes(), STRICT).ok()?;
    if waste().is_too_much(Instant::now) {
        return strictly();
    }
    // Reading this clock is a system call, so only a second try is timed.
    let mut began = None;
    loop {
        // Bytes that change can break what the parser asserts of them.
        let outcome = watch(symbol, |bytes| catch_unwind(|| name(bytes, USUAL)));
        let used = began.map(|began| thread_cpu_time() - began);
        match (outcome, used) {
            (Ok(outcome), _) if !matches!(outcome, Ok(Err(TooLong))) => {
                return outcome.ok()?.ok()?;
            }
            (Err(Stopped::Unwatched), _) => return strictly(),
            // Its thread may not have run.
            (Err(Stopped::Late), Some(used)) if used < LONGEST_PARSE => {}
            (_, None) => {}
            (_, Some(used)) => {
                waste().add(2 * used, Instant::now());
                return None;
            }
        }
        began = Some(thread_cpu_time());
    }
}

/// `None` if it is no symbol.
fn name(symbol: &[u8], limits: Limits) -> Result<Option<String>, TooLong> {
    let options = ParseOptions::default().recursion_limit(limits.depth);
    let Ok(symbol) = Symbol::new_with_options(symbol, &options) else {
        return Ok(None);
    };
    let mut name = Bounded {
        text: String::new(),
        room: Some(limits.name_bytes),
    };
    let options = DemangleOptions::new().no_params().no_return_type();
    let outcome = symbol.structured_demangle(&mut name, &options);
    name.room.ok_or(TooLong)?;
    Ok(outcome.ok().map(|()| name.text))
}

struct Bounded {
    text: String,
    /// `None` once something has not fitted.
    room: Option<usize>,
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.room = self.room.and_then(|room| room.checked_sub(more.len()));
        self.room
            .map(|_| self.text.push_str(more))
            .ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `f<A, B<A, A>, B<B<A, A>, B<A, A>>, …>`
    fn doubling(times: usize) -> String {
        let numbers = ('2'..='9').chain('A'..='Z').take(times);
        let arguments = String::from_iter(numbers.map(|it| format!("S1_IS{it}_S{it}_E")));
        format!("_Z1fI1A1BIS0_S0_E{arguments}Evv")
    }

    /// Unbounded, each takes hours or all memory.
    fn hostile() -> [String; 4] {
        let nested = |start: &str, level: &str, count| format!("{start}{}", level.repeat(count));
        [
            doubling(34),
            nested("_Z1fIX", "nw", 60),
            nested("_ZN1Acv", "T_I", 28),
            nested("_Z", "StIL", 14),
        ]
    }

    #[test]
    fn symbols_that_would_take_for_ever_stay_mangled() {
        assert_eq!(demangle(&doubling(0)).unwrap(), "f<A, B<A, A> >");
        assert!(demangle(&doubling(8)).unwrap().len() > 4000);
        let began = thread_cpu_time();
        for symbol in hostile() {
            assert_eq!(demangle(&symbol), None);
            assert!(!matches!(name(symbol.as_bytes(), STRICT), Ok(Some(_))));
        }
        assert!(thread_cpu_time() - began < Duration::from_secs(10));
    }

    #[test]
    fn a_flood_of_them_leaves_simple_symbols_their_names() {
        let (mut waste, start) = (Waste { repaid: None }, Instant::now());
        waste.add(Duration::from_millis(900), start);
        assert!(!waste.is_too_much(|| start));
        waste.add(Duration::from_millis(200), start);
        assert!(waste.is_too_much(|| start));
        assert!(!waste.is_too_much(|| start + Duration::from_secs(3)));
        let simple = name(b"_ZNK4shop4Cart5totalEid", STRICT).ok().flatten();
        assert_eq!(simple.unwrap(), "shop::Cart::total");
    }

    #[test]
    fn a_parser_that_is_late_finds_zeros() {
        let late = watch("text", |bytes| {
            while std::hint::black_box(bytes) != [0; 4] {
                std::thread::yield_now();
            }
        });
        assert!(matches!(late, Err(Stopped::Late)));
    }
}
