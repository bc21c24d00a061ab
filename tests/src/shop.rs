//! The example service under load.

use std::path::Path;
use std::process::Command;

use crate::{Target, program, wait_for_cpu_time};

/// Both end when this is dropped.
pub struct Shop {
    /// The service.
    pub service: Target,
    _load: Target,
}

impl Shop {
    /// Returns long after the spawns whose stacks the SDK walks unasked.
    pub fn start(binary: &Path) -> Self {
        let mut service = Target::start(&mut Command::new(binary));
        let _load = Target::start(Command::new(program("shop-load")).arg(service.read_line()));
        wait_for_cpu_time(service.id(), 0.5);
        Self { service, _load }
    }
}
