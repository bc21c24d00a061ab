//! Whether threads can be followed off the CPU and back, as the modes with waiting time do.

use std::time::Duration;

use anyhow::{Result, bail};
use awaitscope_ebpf::{
    Description, Event, MappingList, Options, Pid, RingLocation, Sampler, Watch,
};

use super::finding::{Finding, Status};

pub const NAME: &str = "context switches";
const MOST_SLEEPS: usize = 100;

pub fn examine(allow_unsafe_kernel: bool) -> Finding {
    match follow_self(allow_unsafe_kernel) {
        Ok(()) => Finding::ok(NAME, "followed this process through a sleep"),
        Err(error) => {
            let error = format!("--mode wait and --mode wall will not work: {error:#}");
            Finding::of_error(NAME, Status::Warning, error)
        }
    }
}

fn follow_self(allow_unsafe_kernel: bool) -> Result<()> {
    let (mut sampler, _) = Sampler::load(&Options {
        frequency: None,
        switches: true,
        allow_unsafe_kernel,
    })?;
    let own = Pid(std::process::id());
    sampler.watch(own, Watch::Process)?;
    sampler.start()?;
    // Of such a process, every thread is sampled.
    sampler.set_managed(own, true);
    let description = Description {
        watch: Watch::Process,
        image: None,
        serial: 1,
        mappings: &MappingList::default(),
        ring: RingLocation::default(),
    };
    sampler.publish(own, &description);
    sampler.sample_sleepers(|_| false)?;
    let mut left = Vec::new();
    for _ in 0..MOST_SLEEPS {
        std::thread::sleep(Duration::from_millis(1));
        for event in sampler.drain() {
            match event {
                Event::Sample(sample) => left.extend(sample.absence.map(|it| it.id)),
                Event::Returned(absence, _) if left.contains(&absence) => return Ok(()),
                _ => {}
            }
        }
    }
    bail!("the program loads, but sees no sleep; please report this, with the output of uname -a")
}
