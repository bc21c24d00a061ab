//! A second loader takes the same object, and reports how hard the verifier had to work.

use std::os::fd::AsFd;

use libbpf_rs::ObjectBuilder;
use libbpf_rs::Program;
use libbpf_rs::query::ProgInfoIter;

/// A tenth of the kernel's limit: older verifiers prune fewer paths.
const MOST_VERIFIED: u32 = 100_000;

#[test]
fn libbpf_loads_the_object_well_within_the_verifiers_limit() {
    let opened = ObjectBuilder::default().open_memory(awaitscope_ebpf::OBJECT);
    let object = opened.unwrap().load().expect("loading BPF needs root");
    let mut names = Vec::new();
    for program in object.progs() {
        let id = Program::id_from_fd(program.as_fd()).unwrap();
        let info = ProgInfoIter::default().find(|info| info.id == id).unwrap();
        println!(
            "{:?}: {} instructions verified",
            program.name(),
            info.verified_insns
        );
        assert!((1..MOST_VERIFIED).contains(&info.verified_insns));
        names.push(program.name().to_owned());
    }
    names.sort();
    assert_eq!(
        names,
        [
            "follow_fork",
            "follow_switch",
            "list_sleepers",
            "take_sample"
        ]
    );
}

#[test]
fn aya_loads_and_attaches_it() {
    let options = awaitscope_ebpf::Options {
        frequency: Some(99),
        switches: true,
        allow_unsafe_kernel: false,
    };
    let (mut sampler, _) = awaitscope_ebpf::Sampler::load(&options).unwrap();
    assert_eq!(sampler.watched(), []);
    assert_eq!(sampler.sample_sleepers(|_| true).unwrap(), 0);
}
