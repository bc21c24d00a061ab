//! What a daemon holds after each round, and whether that grows.

use awaitscope_tests::{Footprint, map_entries};

use crate::runs::Runs;

struct Gauge {
    name: &'static str,
    decimals: usize,
    /// How far the median of the last third may be above that of the middle one. In the first, caches fill.
    play: f64,
}

const fn gauge(name: &'static str, decimals: usize, play: f64) -> Gauge {
    Gauge {
        name,
        decimals,
        play,
    }
}

/// A third of 30 minutes has over 5,000 processes, 100 of them .NET's. To keep 400 bytes of each,
/// or one descriptor of each runtime, would be past the play. The maps go on learning the rarer
/// frames of the lasting .NET service.
const GAUGES: [Gauge; 6] = [
    gauge("own memory, MB", 1, 2.0),
    gauge("descriptors", 0, 2.0),
    gauge("threads", 0, 1.0),
    gauge("mappings", 0, 20.0),
    gauge("entries of BPF maps", 0, 200.0),
    gauge("pool of unwind tables, MB", 2, 0.25),
];

#[derive(Default)]
pub struct Readings(Vec<[f64; GAUGES.len()]>);

impl Readings {
    /// Adds one of the daemon `pid`, and returns it as text.
    pub fn take(&mut self, pid: u32) -> String {
        let footprint = Footprint::of(pid);
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let reading = [
            footprint.own_bytes as f64 / 1e6,
            footprint.descriptors as f64,
            threads.count() as f64,
            footprint.mappings as f64,
            map_entries(pid) as f64,
            footprint.pool_bytes as f64 / 1e6,
        ];
        self.0.push(reading);
        let shown =
            |(gauge, value): (&Gauge, f64)| format!("{} {value:.*}", gauge.name, gauge.decimals);
        Vec::from_iter(GAUGES.iter().zip(reading).map(shown)).join("; ")
    }

    /// Prints a table. Returns the names of those that have grown.
    pub fn judge(&self) -> Vec<&'static str> {
        println!("| | first third | middle | last third |\n|---|---|---|---|");
        let mut grown = Vec::new();
        for (column, gauge) in GAUGES.iter().enumerate() {
            let mut thirds = <[Runs; 3]>::default();
            for (round, reading) in self.0.iter().enumerate() {
                thirds[3 * round / self.0.len()].add(reading[column]);
            }
            let shown = thirds.each_ref().map(|third| third.show(gauge.decimals));
            println!("| {} | {} |", gauge.name, shown.join(" | "));
            grown.extend(
                (thirds[2].median() > thirds[1].median() + gauge.play).then_some(gauge.name),
            );
        }
        grown
    }
}
