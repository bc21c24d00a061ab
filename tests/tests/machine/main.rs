//! What changes the whole machine. Only `cargo xtask vm` runs it, one test at a time, on two CPUs.

mod clock;
mod cpus;
mod memory;

fn assert_in_guest() {
    assert!(
        awaitscope_tests::is_guest(),
        "this suite changes the whole machine; run it with cargo xtask vm"
    );
}
