//! Each target's properties, on seeded mutations of its valid inputs.
//!
//! `AWAITSCOPE_TEST_SEED` chooses other mutations.

use std::panic::catch_unwind;
use std::path::Path;

use awaitscope_fuzz::Target;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestError, TestRunner};

#[derive(Clone, Debug)]
enum Mutation {
    Add(Index, i8),
    /// The first so many bytes of a number.
    Overwrite(Index, u64, usize),
    Insert(Index, Vec<u8>),
    Remove(Index, usize),
    /// Inserts a stretch of some seed.
    Splice(Index, [Index; 2], usize),
    Cut(Index),
}

fn mutation() -> impl Strategy<Value = Mutation> {
    let at = any::<Index>;
    let edges = select(vec![
        0,
        1,
        0x7f,
        0x80,
        0x7fff_ffff,
        1 << 31,
        1 << 63,
        u64::MAX >> 1,
        u64::MAX,
    ]);
    let (number, width) = (
        prop_oneof![edges, any::<u64>()],
        select(vec![1, 1, 2, 4, 8]),
    );
    let noise = prop::collection::vec(any::<u8>(), 1..9);
    prop_oneof![
        8 => (at(), -4..=4i8).prop_map(|(at, step)| Mutation::Add(at, step)),
        8 => (at(), number, width).prop_map(|(at, number, width)| Mutation::Overwrite(at, number, width)),
        1 => (at(), noise).prop_map(|(at, bytes)| Mutation::Insert(at, bytes)),
        1 => (at(), 1..16usize).prop_map(|(at, length)| Mutation::Remove(at, length)),
        1 => (at(), [at(), at()], 1..64usize).prop_map(|(at, from, length)| Mutation::Splice(at, from, length)),
        1 => at().prop_map(Mutation::Cut),
    ]
}

fn mutated(seeds: &[Vec<u8>], (seed, mutations): &(Index, Vec<Mutation>)) -> Vec<u8> {
    let mut bytes = seed.get(seeds).clone();
    for mutation in mutations {
        let size = bytes.len();
        let stretch = |at: &Index, length: usize| {
            let start = at.index(size + 1);
            start..size.min(start + length)
        };
        match mutation {
            Mutation::Add(at, step) => {
                bytes[stretch(at, 1)]
                    .iter_mut()
                    .for_each(|it| *it = it.wrapping_add_signed(*step));
            }
            Mutation::Overwrite(at, number, width) => {
                let old = &mut bytes[stretch(at, *width)];
                old.copy_from_slice(&number.to_le_bytes()[..old.len()]);
            }
            Mutation::Insert(at, new) => drop(bytes.splice(stretch(at, 0), new.clone())),
            Mutation::Remove(at, length) => drop(bytes.drain(stretch(at, *length))),
            Mutation::Splice(at, [seed, from], length) => {
                let seed = seed.get(seeds);
                let new = seed[from.index(seed.len())..].iter().take(*length);
                bytes.splice(stretch(at, 0), new.copied());
            }
            Mutation::Cut(at) => bytes.truncate(stretch(at, 0).start),
        }
    }
    bytes
}

fn test(name: &str, target: &Target, cases: u32) {
    let seeds = (target.seeds)();
    for (number, seed) in seeds.iter().enumerate() {
        assert!(
            (target.check)(seed) > 0,
            "nothing is found in seed {number}"
        );
    }
    let seed = std::env::var("AWAITSCOPE_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let mut runner = TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    });
    let fruitful = std::cell::Cell::new(0);
    let inputs = (any::<Index>(), prop::collection::vec(mutation(), 1..8));
    let outcome = runner.run(&inputs, |input| {
        let found = catch_unwind(|| (target.check)(&mutated(&seeds, &input)));
        let found = found.map_err(|_| TestCaseError::fail("it panics"))?;
        fruitful.set(fruitful.get() + u32::from(found > 0));
        Ok(())
    });
    if let Err(TestError::Fail(_, input)) = &outcome {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("failed-{name}"));
        std::fs::write(&path, mutated(&seeds, input)).unwrap();
        panic!("{name} fails on {}: {input:?}", path.display());
    }
    outcome.unwrap();
    let fruitful = fruitful.get();
    println!("{name}: something is found in {fruitful} of {cases}");
    assert!(
        fruitful > cases / 20,
        "too few mutations get past the headers"
    );
}

/// Its program is built only for libFuzzer, so it must have no code that would go unlinted.
fn check_program(name: &str) {
    let path = format!("{}/targets/{name}.rs", env!("CARGO_MANIFEST_DIR"));
    let expected = format!("#![no_main]\nawaitscope_fuzz::under_libfuzzer!({name});\n");
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        format!("//! For `cargo fuzz`.\n\n{expected}")
    );
}

macro_rules! tests {
    ($($target:ident: $cases:literal,)*) => {$(
        #[test]
        fn $target() {
            check_program(stringify!($target));
            test(stringify!($target), &awaitscope_fuzz::$target::TARGET, $cases);
        }
    )*};
}

tests! {
    assembly: 1000,
    async_profiler: 3000,
    capture: 3000,
    ipc: 1000,
    jitdump: 3000,
    nettrace: 2000,
    perf_map: 3000,
    ring: 3000,
    small_formats: 3000,
    symbols: 1000,
    unwind: 2000,
}
