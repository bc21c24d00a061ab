//! A continuation-style executor.
//!
//! The continuation with `n` waiting callers is `step_(n mod 11)`, and it spells `n` in the three
//! `digit_` frames above its leaf. So each sample says what all its callers must be.

use std::hint::black_box;

use awaitscope_sdk::executor::{Chain, Continuation, Step};

/// Longer than one turn of the trampolines.
const INNER_LENGTH: u32 = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Plot {
    Return,
    Throw,
    Suspend,
    Nest,
    /// The chain that `Nest` runs inline.
    Inner,
}

struct Place {
    callers: u32,
    plot: Plot,
    /// Varies what happens where, from one chain to the next.
    turn: u32,
    caller: Option<Continuation<Place>>,
}

leaves!(outer_leaf inner_leaf);

macro_rules! numbered {
    ($table:ident: $kind:ty = |$($argument:ident: $type:ty),*| -> $result:ty $body:block; $($name:ident)*) => {
        macro_rules! define {
            ($one:ident) => {
                #[inline(never)]
                fn $one($($argument: $type),*) -> $result {
                    let result = $body;
                    black_box(stringify!($one));
                    result
                }
            };
        }
        $(define!($name);)*
        const $table: &[$kind] = &[$($name),*];
    };
}

type Digit = fn(&[u32], fn()) -> u8;
numbered!(DIGITS: Digit = |rest: &[u32], leaf: fn()| -> u8 { spell(rest, leaf) };
    digit_0 digit_1 digit_2 digit_3 digit_4 digit_5 digit_6 digit_7 digit_8 digit_9);

type Function = fn(&Place) -> Step<Place>;
numbered!(STEPS: Function = |place: &Place| -> Step<Place> { act(place) };
    step_0 step_1 step_2 step_3 step_4 step_5 step_6 step_7 step_8 step_9 step_10);

fn spell(digits: &[u32], leaf: fn()) -> u8 {
    match digits.split_first() {
        Some((&digit, rest)) => DIGITS[digit as usize](rest, leaf),
        None => {
            leaf();
            0
        }
    }
}

fn act(place: &Place) -> Step<Place> {
    let Place {
        callers,
        plot,
        turn,
        ..
    } = *place;
    let event = (callers + turn).is_multiple_of(7);
    if event && plot == Plot::Nest {
        run_inline(turn);
    }
    let leaf = if plot == Plot::Inner {
        inner_leaf
    } else {
        outer_leaf
    };
    spell(&[callers / 100, callers / 10 % 10, callers % 10], leaf);
    match (plot, &place.caller) {
        // Up to more than two turns of the trampolines at once.
        (Plot::Throw | Plot::Inner, _) if event => Step::Throw { skipped: turn % 71 },
        (Plot::Suspend, Some(caller)) if event => Step::Suspend(caller.clone()),
        _ => Step::Return,
    }
}

fn build(length: u32, plot: Plot, turn: u32) -> Continuation<Place> {
    let link = |caller: Option<Continuation<Place>>, callers: u32| {
        let place = Place {
            callers,
            plot,
            turn,
            caller: caller.clone(),
        };
        Some(Continuation::new(
            STEPS[callers as usize % STEPS.len()],
            0,
            place,
            caller,
        ))
    };
    (0..length).fold(None, link).expect("a chain is not empty")
}

thread_local! {
    /// Made outside the outer chain, as is one that waits for a completion source.
    static INNER: std::cell::RefCell<Chain> = start_inner().into();
}

fn run_inline(turn: u32) {
    INNER.with_borrow_mut(|inner| inner.resume(&build(INNER_LENGTH, Plot::Inner, turn)));
}

#[inline(never)]
fn start_inner() -> Chain {
    // The compiler would merge two equal functions into one.
    black_box((Chain::new(), "inner")).0
}

#[inline(never)]
fn start_outer() -> Chain {
    black_box((Chain::new(), "outer")).0
}

pub fn play(length: u32, plot: Plot) {
    INNER.with(|_| crate::ready());
    for turn in (0..1000).cycle() {
        let mut chain = start_outer();
        let mut next = Some(build(length, plot, turn));
        while let Some(first) = next {
            next = chain.resume(&first);
        }
    }
}
