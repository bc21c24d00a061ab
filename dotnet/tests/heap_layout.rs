//! The layout of a real runtime is found, and one that does not fit is refused. The joins themselves
//! need the sampler, and are tested in `tests/tests/dotnet_heap`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use awaitscope_dotnet::assembly::{Assembly, Bytes};
use awaitscope_dotnet::code::{self, CodeMap, ModuleId};
use awaitscope_dotnet::heap::{Heap, HeapSample, LayoutError, Runtime, Target, globals_offset};
use awaitscope_dotnet::ipc::{Client, Provider, Rundown, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_stitch::Context;
use tokio::io::AsyncReadExt;

struct Process {
    _running: Running,
    memory: File,
    code: CodeMap,
    runtime: Runtime,
    core_library: Arc<Assembly>,
    /// Added to the address of every read.
    shift: u64,
}

impl Process {
    async fn start(sdk: &Sdk) -> Self {
        let project = sdk.project("tests/dotnet-apps/scenes");
        let app = project.input("tests/dotnet-apps/Common.cs").build();
        let mut running = Running::spawn(sdk.command(&app).arg("Tasks"));
        assert_eq!(running.read_line(), "ready");
        let mut code = CodeMap::default();
        // Once Inner has run, its callers have been resumed.
        for _ in 0..100 {
            code = rundown(running.id()).await;
            if code
                .bodies()
                .any(|body| body.type_name.starts_with("Tasks+<Inner>"))
            {
                break;
            }
        }

        let library = &code.runtime().unwrap().path;
        let maps = fs::read_to_string(format!("/proc/{}/maps", running.id())).unwrap();
        let first = maps.lines().find(|line| line.ends_with(library)).unwrap();
        let start = u64::from_str_radix(first.split('-').next().unwrap(), 16).unwrap();
        let core = code
            .modules()
            .find(|module| module.path.ends_with("System.Private.CoreLib.dll"));
        let core = Arc::clone(core.unwrap());
        let bytes = Bytes::map(&File::open(&core.path).unwrap()).unwrap();
        Self {
            memory: File::open(format!("/proc/{}/mem", running.id())).unwrap(),
            runtime: Runtime {
                major: sdk.major(),
                globals: start + globals_offset(&fs::read(library).unwrap()).unwrap(),
                core_library: core.id,
            },
            core_library: Arc::new(Assembly::parse(bytes).unwrap()),
            code,
            shift: 0,
            _running: running,
        }
    }

    fn refusal(&self, runtime: Runtime) -> LayoutError {
        Heap::discover(self, runtime).unwrap_err()
    }
}

impl Target for Process {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.memory
            .read_exact_at(bytes, address.wrapping_add(self.shift))
            .is_ok()
    }

    fn assembly(&self, module: ModuleId) -> Option<Arc<Assembly>> {
        (module == self.runtime.core_library).then(|| Arc::clone(&self.core_library))
    }
}

async fn rundown(process: u32) -> CodeMap {
    let tracing = Tracing::new([Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL)]);
    let client = Client::attach(process).await.unwrap();
    let mut session = client.trace(tracing.rundown(Rundown::USUAL)).await.unwrap();
    session.stop();
    let (mut bytes, mut code) = (Vec::new(), CodeMap::default());
    session.read_to_end(&mut bytes).await.unwrap();
    let apply = |item: Item<'_>| {
        if let Item::Event(event) = item {
            code.apply(&event);
        }
    };
    Reader::default().push(&bytes, apply).unwrap();
    code
}

#[tokio::test]
async fn only_the_true_layout_passes_the_checks() {
    for sdk in Sdk::all() {
        let mut process = Process::start(&sdk).await;
        let runtime = process.runtime;
        let mut heap = Heap::discover(&process, runtime).unwrap();
        assert!(!heap.first_lessons(&process).is_empty());

        let is_unknown = |error| matches!(error, LayoutError::Unknown(_));
        // Method tables changed between 8 and 9.
        let major = if runtime.major == 8 { 9 } else { 8 };
        assert!(is_unknown(process.refusal(Runtime { major, ..runtime })));
        assert_eq!(
            process.refusal(Runtime {
                major: 7,
                ..runtime
            }),
            LayoutError::Version(7)
        );
        let globals = runtime.core_library.0;
        assert!(is_unknown(process.refusal(Runtime { globals, ..runtime })));
        assert_eq!(
            process.refusal(Runtime {
                globals: 8,
                ..runtime
            }),
            LayoutError::Unreadable
        );
        // As if every structure had gained a first field.
        process.shift = 8;
        assert!(is_unknown(process.refusal(runtime)));
    }
}

#[tokio::test]
async fn evidence_that_names_no_box_gives_no_callers() {
    let process = Process::start(&Sdk::newest()).await;
    let mut heap = Heap::discover(&process, process.runtime).unwrap();
    let address_in = |owner: &str, name: &str| {
        let mut bodies = process.code.bodies();
        let body =
            bodies.find(|code| code.name.starts_with(name) && code.type_name.starts_with(owner));
        body.map(|code| code.start + u64::from(code.size) - 1)
            .unwrap()
    };
    let frames = [
        address_in("Tasks+", "MoveNext"),
        address_in("System.Threading.ExecutionContext", "Run"),
    ];
    // Items as in `ebpf/bpf/dotnet/abi.h`: a candidate that the first frame points into, two searched
    // frames, and the candidate's chain.
    for not_a_box in [
        0,
        8,
        u64::MAX,
        process.runtime.globals,
        process.runtime.core_library.0,
    ] {
        let evidence = [2, not_a_box, 3 | 64 << 32, 1 | 2 << 16, 4, 5, not_a_box, 7];
        let sample = HeapSample {
            time: u64::MAX - 1,
            frames: &frames,
            native: &[],
            whole: true,
            evidence: &evidence,
        };
        assert_eq!(heap.lessons(&process, &process.code, sample), []);
        let joined = heap.join(&process, &process.code, sample);
        assert!(
            matches!(joined.stack.context, Context::Lost(_)),
            "{joined:?}"
        );
    }
}
