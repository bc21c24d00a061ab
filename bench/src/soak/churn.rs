//! The processes that the soak's daemons see. Each round is like the others.

use std::process::Command;
use std::time::Duration;

use awaitscope_dotnet_sdk::{App, Running, Sdk};
use awaitscope_tests::actor::Stage;
use awaitscope_tests::{Target, output, program, wait_for_cpu_time};

/// A daemon looks for new processes twice a second.
const TIME_TO_BE_FOUND: Duration = Duration::from_millis(700);
const LOAD_CPU_SECONDS: f64 = 0.25;

/// Scripts of the actor, with the processes of each. Half of the first lot end before they are found.
const LOTS: [(&str, u32); 3] = [
    (
        "repeat 50 { start { exec @actor-red paint 0 } start { exec @actor-red sleep 700 paint 2 } } reap",
        100,
    ),
    (
        "repeat 10 { start { copy @actor-red @actor-% fork 0 { exec @actor-% sleep 700 load @paint-red call 15 } remove @actor-% } } reap",
        20,
    ),
    (
        "repeat 3 { start { container tmpfs @image { exec @actor-red sleep 700 paint 20 } } } reap",
        6,
    ),
];

pub struct Churn {
    sdk: Sdk,
    kestrel: App,
    kestrel_load: App,
    /// They run through the whole soak.
    lasting: Option<(Stage, Services)>,
    pub started: u32,
}

/// Each with the address that it has printed.
struct Services {
    tokio: (Target, String),
    kestrel: (Running, String),
    _copy: tempfile::TempDir,
}

impl Churn {
    /// Builds what is not built yet.
    pub fn prepare() -> Self {
        let sdk = Sdk::newest();
        let [kestrel, kestrel_load] = ["shop", "load"].map(|name| {
            let project = sdk.project(format!("tests/dotnet-apps/{name}"));
            project.input("tests/dotnet-apps/Common.cs").build()
        });
        drop(Stage::default());
        Self {
            sdk,
            kestrel,
            kestrel_load,
            lasting: None,
            started: 0,
        }
    }

    /// `meanwhile` gets the ids of the services, old and new, once they have had their load.
    pub fn round(&mut self, meanwhile: impl FnOnce(&[u32])) {
        let (stage, old) = self.lasting.take().unwrap_or_else(|| {
            let stage = Stage::default();
            stage.make_image(&["actor-red"]);
            (stage, self.services())
        });
        let new = self.services();
        for (script, processes) in LOTS {
            output(Command::new(stage.path("actor-red")).args(stage.words(script)));
            self.started += 1 + processes;
        }
        let threads = Target::scene(&["threads"]);
        self.started += 1;
        std::thread::sleep(TIME_TO_BE_FOUND);
        drop(threads);
        let pids = [&old, &new].map(|services| self.load(services));
        meanwhile(pids.as_flattened());
        self.lasting = Some((stage, old));
    }

    /// The tokio one has a file of its own, as each release of a service does.
    fn services(&mut self) -> Services {
        let copy = tempfile::tempdir().unwrap();
        output(Command::new("cp").arg(program("shop")).arg(copy.path()));
        let mut tokio = Target::start(&mut Command::new(copy.path().join("shop")));
        let mut kestrel = Running::spawn(&mut self.sdk.command(&self.kestrel));
        let (address, port) = (tokio.read_line(), kestrel.read_line());
        self.started += 3;
        Services {
            tokio: (tokio, address),
            kestrel: (kestrel, port),
            _copy: copy,
        }
    }

    fn load(&mut self, Services { tokio, kestrel, .. }: &Services) -> [u32; 2] {
        let load = Target::start(Command::new(program("shop-load")).arg(&tokio.1));
        wait_for_cpu_time(tokio.0.id(), LOAD_CPU_SECONDS);
        drop(load);
        let mut load = self.sdk.command(&self.kestrel_load);
        let mut load = Running::spawn(load.args([&kestrel.1, "4", "/checkout", "/search"]));
        load.read_line();
        wait_for_cpu_time(kestrel.0.id(), LOAD_CPU_SECONDS);
        self.started += 2;
        [tokio.0.id(), kestrel.0.id()]
    }
}
