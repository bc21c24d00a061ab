//! The example service, recorded under load.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, Target, program, wait_for_cpu_time};

/// The service's own functions, down to the leaf that tells the route.
fn path(stack: &Stack) -> Vec<&str> {
    let mut functions = stack.within("shop::");
    functions.pop_if(|leaf| *leaf == "mix");
    functions
}

fn record_shop(record: Record) -> Recording {
    let mut shop = Target::start(&mut Command::new(program("shop")));
    let _load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
    // Long past the spawns whose stacks the SDK walks unasked.
    wait_for_cpu_time(shop.id(), 1.0);
    let recording = record.for_cpu_time(shop.id(), 3.0);
    assert!(recording.status.success() && shop.is_running());
    recording
}

#[test]
fn the_helpers_samples_stand_under_the_route_that_spawned_it() {
    let recording = record_shop(Record::new());
    let mut samples = Vec::new();
    for (leaf, route, other) in [
        ("hash_cart", "checkout", "search"),
        ("hash_query", "search", "checkout"),
    ] {
        let mut score = recording.score(&format!("shop::{leaf}"), |stack| {
            path(stack) == [route, "quote", "price", leaf]
        });
        // A task from just before the attach knows only where it was spawned.
        let early = score
            .wrong
            .extract_if(.., |stack| path(stack) == ["quote", "price", leaf]);
        score.unknown += early.map(|stack| stack.count).sum::<u64>();
        score.assert_good(route, 300);
        let crossed = [leaf, other].map(|name| format!("shop::{name}"));
        assert_eq!(
            recording.count(|stack| crossed.iter().all(|name| stack.has(name))),
            0
        );
        samples.push(score.right);
    }
    assert!(
        (2 * samples[1]..4 * samples[1]).contains(&samples[0]),
        "{samples:?}"
    );

    for stack in recording
        .stacks
        .iter()
        .filter(|stack| stack.has("shop::hash_cart") && !stack.admits_loss())
    {
        let hidden = ["tokio::runtime::", "awaitscope_sdk::", "{{closure}}"];
        let users = stack
            .frames
            .iter()
            .take_while(|frame| *frame != "shop::hash_cart");
        let shown = users.filter(|frame| hidden.iter().any(|part| frame.contains(part)));
        assert_eq!(shown.count(), 0, "{stack:?}");
    }
    assert!(recording.count(|stack| stack.frames[0] == "[executor]") > 0);
    assert!(recording.stat("joined") >= samples.iter().sum());
    assert!(recording.stat("truncated") * 100 <= recording.stat("samples"));
    assert_eq!(recording.stat("lost"), 0);
}

#[test]
fn physical_stacks_show_the_executor_and_no_route() {
    let recording = record_shop(Record::new().args(["--stacks", "physical"]));
    let score = recording.score("shop::hash_cart", |stack| {
        path(stack) == ["price", "hash_cart"]
            && stack.has("tokio::runtime::scheduler::multi_thread::worker::run")
    });
    score.assert_good("physical", 300);
    assert_eq!(recording.stat("joined"), 0);
}

#[test]
fn each_caller_is_on_the_line_of_its_call() {
    let source = include_str!("../../example/src/bin/shop.rs");
    let line_of = |code| 1 + source.lines().position(|line| line.contains(code)).unwrap();
    let recording = record_shop(Record::new().args(["--lines"]));
    for (function, code) in [
        ("checkout", "quote(hash_cart"),
        ("quote", "awaitscope_sdk::spawn("),
    ] {
        let frames = recording
            .stacks
            .iter()
            .filter(|stack| !stack.within("shop::hash_cart (").is_empty());
        let places: Vec<_> = frames
            .flat_map(|stack| stack.within(&format!("shop::{function} (")))
            .collect();
        let expected = format!("example/src/bin/shop.rs:{})", line_of(code));
        assert!(
            !places.is_empty() && places.iter().all(|place| place.ends_with(&expected)),
            "{places:?}"
        );
    }
}
