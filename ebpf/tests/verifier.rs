//! A second loader takes the same object, and reports how hard the verifier had to work.

use std::os::fd::AsFd;

use awaitscope_ebpf::{CodeMapping, Description, End, Event, Options, Pid, Rules, Sampler, Watch};
use awaitscope_symbolizer::unwind::{Rule, UnwindTable};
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
fn the_agents_loader_takes_it_too_and_the_pool_grows() {
    let options = Options {
        frequency: Some(99),
        switches: true,
        allow_unsafe_kernel: false,
    };
    let (mut sampler, _) = Sampler::load(&options).unwrap();
    assert_eq!(sampler.watched(), []);
    assert_eq!(sampler.sample_sleepers(|_| true).unwrap(), 0);

    // Over 1 MiB of rows come before the one that holds for all of this program.
    const ROWS: u32 = 300_000;
    const REACH: u32 = 1 << 28;
    let filler = (0..ROWS / 2).map(|row| (2 * row..2 * row + 1, Rule::Unsupported));
    let table = UnwindTable::from_ranges(filler.chain([(ROWS..ROWS + 2 * REACH, Rule::Root)]));
    let table = sampler.pool().add_table(&table).unwrap();
    let start = (spin as fn() as usize as u64).saturating_sub(REACH.into());
    let code = start..start + 2 * u64::from(REACH);
    let mappings = sampler.pool().add_mappings([CodeMapping {
        addresses: code.clone(),
        file_offset: ROWS.into(),
        rules: Rules::Table(&table),
    }]);
    let own = Pid(std::process::id());
    sampler.watch(own, Watch::Process).unwrap();
    let description = Description {
        watch: Watch::Process,
        image: None,
        serial: 1,
        mappings: &mappings,
        ring: Default::default(),
    };
    sampler.publish(own, &description);
    sampler.start().unwrap();
    let mut samples = (0..10_000).flat_map(|_| {
        spin();
        sampler.drain()
    });
    let end = samples.find_map(|event| match event {
        Event::Sample(it) if it.user.first().is_some_and(|at| code.contains(at)) => Some(it.end),
        _ => None,
    });
    assert_eq!(end, Some(End::Root));
}

fn spin() {
    for turn in 0..1_000_000 {
        std::hint::black_box(turn);
    }
}
