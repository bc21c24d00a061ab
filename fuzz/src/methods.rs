//! The code of a made-up .NET process. Its addresses take one byte, so mutations hit other methods.

use awaitscope_dotnet::code::{CodeMap, RUNDOWN_PROVIDER};
use awaitscope_dotnet::nettrace::{Event, EventKind};

use crate::input::{fields, utf16};

const SERVICES: &str = "System.Runtime.CompilerServices.";
const SIZE: u8 = 4;

/// A short name, a type and a method. `~` stands for [`SERVICES`].
const METHODS: [(&str, &str, &str); 22] = [
    (
        "Loop",
        "~RuntimeAsyncTask`1",
        "InstrumentedDispatchContinuations",
    ),
    ("0", "~Wrappers", "Continuation_Wrapper_0"),
    ("1", "~Wrappers", "Continuation_Wrapper_1"),
    ("2", "~Wrappers", "Continuation_Wrapper_2"),
    ("31", "~Wrappers", "Continuation_Wrapper_31"),
    ("Stub", "dynamicClass", "IL_STUB_AsyncResume"),
    ("Price", "App", "Price"),
    ("Total", "App", "Total"),
    ("Route", "App", "Route"),
    ("Dispatcher", "~AsyncStateMachineDispatcher", "MoveNext"),
    (
        "box:price",
        "~AsyncTaskMethodBuilder`1+AsyncStateMachineBox`1[price]",
        "MoveNext",
    ),
    ("price", "App+<Price>d__1", "MoveNext"),
    (
        "box:total",
        "~AsyncTaskMethodBuilder`1+AsyncStateMachineBox`1[total]",
        "MoveNext",
    ),
    ("total", "App+<Total>d__2", "MoveNext"),
    ("SetResult", "~AsyncTaskMethodBuilder`1", "SetResult"),
    (
        "Context",
        "System.Threading.ExecutionContext",
        "RunInternal",
    ),
    ("Pool", "System.Threading.ThreadPoolWorkQueue", "Dispatch"),
    (
        "Run",
        "System.Threading.Tasks.Task",
        "ExecuteWithThreadLocal",
    ),
    ("Delay", "System.Threading.Tasks.Task", "Delay"),
    ("WhenAll", "System.Threading.Tasks.Task", "WhenAll"),
    ("Wait", "System.Threading.Tasks.Task", "InternalWaitCore"),
    (
        "Semaphore",
        "System.Threading.SemaphoreSlim+<WaitUntilCountOrTimeoutAsync>d__1",
        "MoveNext",
    ),
];

/// An address inside each method in `names`.
pub fn addresses(names: &str) -> Vec<u8> {
    let index = |name| METHODS.iter().position(|it| it.0 == name).unwrap() as u8;
    (names.split(' ').map(|name| SIZE * (index(name) + 1) + 2)).collect()
}

/// As a rundown gives it.
pub fn list(code: &mut CodeMap) {
    let mut apply = |id, payload: &[u8]| {
        let (provider, name) = (RUNDOWN_PROVIDER.into(), String::new());
        let kind = &EventKind {
            provider,
            id,
            version: 1,
            name,
        };
        code.apply(&Event {
            kind,
            thread: 1,
            time: 1,
            sorted: false,
            stack: None,
            payload,
        });
    };
    for ((_, owner, name), number) in METHODS.into_iter().zip(1u32..) {
        let start = u64::from(SIZE) * u64::from(number);
        let numbers = fields![start, 1u64, start, u32::from(SIZE), number, 0x108u32];
        let names = [&owner.replace('~', SERVICES), name, "instance void ()"].map(utf16);
        apply(144, &[numbers, names.concat()].concat());
    }
    apply(146, &[]);
}
