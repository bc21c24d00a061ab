//! An unoptimized service, whose stacks are hundreds of frames deep.

use std::process::Command;

use awaitscope_tests::{Record, Stack, Target, program, wait_for_cpu_time};

#[test]
fn all_twenty_layers_of_a_debug_build_are_in_each_stack() {
    let mut service = Target::start(&mut Command::new(program("layers")));
    let _load = Target::start(Command::new(program("shop-load")).arg(service.read_line()));
    wait_for_cpu_time(service.id(), 0.1);
    let recording = (Record::new().args(["-F", "499"])).for_cpu_time(service.id(), 2.0);
    for (route, leaf) in [("checkout", "in_handler"), ("search", "in_task")] {
        let is_right = |stack: &Stack| {
            let own = stack.within("layers::");
            let (layers, rest) = own.split_at(own.len().min(20));
            layers == ["layer"; 20] && rest[0] == route && rest.contains(&leaf)
        };
        let score = recording.score(&format!("layers::{leaf}"), is_right);
        score.assert_good(route, 100);
    }
    let deepest = recording.stacks.iter().map(|it| it.frames.len()).max();
    assert!(deepest > Some(300), "{deepest:?}");
    assert!(recording.stat("truncated") * 100 <= recording.stat("samples"));
}
