//! Real stacks, shown without the runtime's plumbing.

use awaitscope_dotnet::assembly::MethodToken;
use awaitscope_dotnet::symbols::{Beside, Frame, Position, Symbols, role_of};
use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_stitch::{Context, LogicalStack, Names, Role, Shown, Step, present};

use crate::{module, project};

/// An address and a frame are both an index.
struct Stack(Vec<Frame>, [usize; 1]);

impl Names for Stack {
    type Address = usize;
    type Frame = usize;

    fn frames(&mut self, address: usize, _: bool) -> &[usize] {
        self.1 = [address];
        &self.1
    }

    fn role(&self, frame: usize) -> Role {
        self.0[frame].role
    }

    fn same_function(&self, one: usize, other: usize) -> bool {
        self.0[one].name == self.0[other].name
    }
}

#[test]
fn only_the_written_frames_are_shown() {
    for runtime in Runtime::all() {
        let app = project(&runtime.sdk(), "frames").build();
        let mut running = Running::spawn(runtime.command(&app).arg("stacks"));
        let mut symbols = Symbols::new(Beside::default());
        for _ in 0..7 {
            let line = running.read_line();
            let fields: Vec<_> = line.split('\t').collect();
            let frames = fields[1..].chunks(2).map(|frame| {
                let token = MethodToken(frame[1].parse().unwrap());
                symbols
                    .method(&module(frame[0].as_ref()), token, Position::Anywhere)
                    .unwrap()
            });
            let mut names = Stack(frames.collect(), [0]);
            let stack = LogicalStack {
                steps: (0..names.0.len()).map(Step::Call).collect(),
                context: Context::None,
                truncated: false,
            };
            let shown = present(&stack, &mut names);
            let shown = shown.iter().map(|shown| match *shown {
                Shown::Spawn => "spawns",
                Shown::Frame(frame) | Shown::Waiting(frame) => &*names.0[frame].name,
                Shown::Marker(marker) => marker.name(),
            });
            assert_eq!(
                shown.collect::<Vec<_>>().join(";"),
                fields[0],
                "{runtime}: {:#?}",
                names.0
            );
        }
        assert_eq!(running.read_line(), "done");
    }
}

#[test]
fn names_have_roles() {
    use Role::*;
    let services = |name| format!("System.Runtime.CompilerServices.{name}");
    for (type_name, method, role) in [
        (
            services("AsyncHelpers+RuntimeAsyncTask`1[System.Int32]"),
            "InstrumentedDispatchContinuations",
            TaskPoll,
        ),
        (
            services("AsyncProfiler+ContinuationWrapper"),
            "Continuation_Wrapper_31",
            Executor,
        ),
        (services("AsyncIteratorMethodBuilder"), "MoveNext", Executor),
        (services("CastHelpers"), "ChkCastAny", Library),
        (
            "dynamicClass".into(),
            "IL_STUB_AsyncResume_Total_Tier0",
            Executor,
        ),
        ("dynamicClass".into(), "IL_STUB_PInvoke", Library),
        ("dynamicClass".into(), "lambda_method7", App),
        (
            "System.Threading.PortableThreadPool+WorkerThread".into(),
            "WorkerThreadStart",
            Scheduler,
        ),
        (
            "System.Threading.Tasks.Task`1[System.__Canon]".into(),
            "TrySetResult",
            Executor,
        ),
        (
            "System.Threading.Tasks.Parallel+<>c__53`1+<<ForEachAsync>b__53_0>d".into(),
            "MoveNext",
            App,
        ),
        ("System.Threading.SemaphoreSlim".into(), "Release", Library),
        ("System.Span`1[System.Byte]".into(), "Fill", Library),
        ("System.Text.Json.JsonSerializer".into(), "Serialize", App),
    ] {
        assert_eq!(role_of(&type_name, method), role, "{type_name} {method}");
    }
}
