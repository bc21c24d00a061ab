//! `scenes NAME [NUMBER]` prints `ready` and plays that scene until its input ends.

/// Defines functions that only use CPU time. Each keeps its own frame and name.
macro_rules! leaves {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name() {
            crate::burn();
            std::hint::black_box(stringify!($name));
        }
    )*};
}

mod blocking;
mod chains;
mod checked;
mod tasks;
mod threads;
mod truth;
mod waits;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = || {
        arguments[1]
            .parse()
            .expect("the second argument is a number")
    };
    match arguments[0].as_str() {
        "chain" => chains::play(number(), chains::Plot::Return),
        "exceptions" => chains::play(number(), chains::Plot::Throw),
        "suspensions" => chains::play(number(), chains::Plot::Suspend),
        "nested" => chains::play(number(), chains::Plot::Nest),
        "truth" => truth::play(&arguments[1..]),
        scene if scene.starts_with("blocking") => blocking::play(scene),
        scene if scene.starts_with("checked") => checked::play(scene),
        scene if scene.starts_with("threads") => threads::play(scene),
        scene if scene.starts_with("waits") => waits::play(scene),
        scene => tasks::play(scene),
    }
}

fn ready() {
    println!("ready");
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(0);
    });
}

/// About 20 µs.
#[inline(never)]
fn burn() {
    for round in 0..40_000 {
        std::hint::black_box(round);
    }
}
