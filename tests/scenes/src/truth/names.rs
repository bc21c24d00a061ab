//! Functions that differ only in name, so that each part of a plan has a frame of its own.

use std::pin::Pin;

pub type Boxed = Pin<Box<dyn Future<Output = ()> + Send>>;

pub struct Name {
    /// The name of the async function that `wrap` calls.
    pub step: &'static str,
    pub wrap: fn(Boxed) -> Boxed,
    /// The name of `compute`.
    pub work: &'static str,
    pub compute: fn(),
}

macro_rules! names {
    ($($name:ident)*) => {
        mod step {$(
            #[awaitscope_sdk::frame]
            pub async fn $name(body: super::Boxed) {
                body.await;
            }
        )*}

        mod work {
            leaves!($($name)*);
            pub const ALL: &[fn()] = &[$($name),*];
        }

        const STEPS: &[(&str, &str, fn(Boxed) -> Boxed)] = &[$((
            concat!(module_path!(), "::step::", stringify!($name)),
            concat!(module_path!(), "::work::", stringify!($name)),
            |body| Box::pin(step::$name(body)),
        )),*];
    };
}

names! {
    a0 a1 a2 a3 a4 a5 a6 a7 b0 b1 b2 b3 b4 b5 b6 b7 c0 c1 c2 c3 c4 c5 c6 c7
    d0 d1 d2 d3 d4 d5 d6 d7 e0 e1 e2 e3 e4 e5 e6 e7 f0 f1 f2 f3 f4 f5 f6 f7
    g0 g1 g2 g3 g4 g5 g6 g7 h0 h1 h2 h3 h4 h5 h6 h7 i0 i1 i2 i3 i4 i5 i6 i7
}

pub fn all() -> impl Iterator<Item = Name> {
    let name = |(&(step, work, wrap), &compute)| Name {
        step,
        wrap,
        work,
        compute,
    };
    STEPS.iter().zip(work::ALL).map(name)
}
