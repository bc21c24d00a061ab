//! The keywords that the code map asks for, on the real runtimes.

use awaitscope_dotnet::code::{self, Code, CodeMap, Origin, Tier};
use awaitscope_dotnet::ipc::{Client, Provider, Rundown, RundownFallback, Session, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet_sdk::{Running, Runtime};
use tokio::io::AsyncReadExt;

use crate::support::recording::for_each_event;

async fn stop(mut session: Session) -> Vec<u8> {
    let mut nettrace = Vec::new();
    session.stop();
    session.read_to_end(&mut nettrace).await.unwrap();
    nettrace
}

fn methods() -> Tracing {
    Tracing::new([Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL)])
}

async fn list(client: &Client, map: &mut CodeMap) {
    let rundown = Rundown::keyword(code::RUNDOWN_KEYWORDS, RundownFallback::Usual);
    let session = client.trace(methods().rundown(rundown)).await.unwrap();
    for_each_event(&stop(session).await, |event| _ = map.apply(&event));
}

fn body<'a>(map: &'a CodeMap, name: &str, tier: Tier) -> &'a Code {
    let found = map.bodies().find(|it| it.name == name && it.tier == tier);
    found.unwrap_or_else(|| panic!("no {name} of {tier:?}"))
}

fn il_offsets(code: &Code) -> usize {
    let addresses = code.start..code.start + u64::from(code.size);
    let offsets = addresses.filter_map(|address| code.il_offset(address));
    std::collections::BTreeSet::from_iter(offsets).len()
}

fn start(runtime: &Runtime, server_gc: bool) -> Running {
    let app = runtime.sdk().project("dotnet/tests/apps/code").build();
    let mut command = runtime.command(&app);
    let mut app = Running::spawn(command.env("DOTNET_gcServer", u8::from(server_gc).to_string()));
    assert_eq!(app.read_line(), "ready");
    app
}

fn run(app: &mut Running, command: &str) {
    app.write_line(command);
    app.read_line();
}

#[tokio::test]
async fn code_from_before_and_after_the_attach_is_known() {
    for runtime in Runtime::all() {
        let mut app = start(&runtime, false);
        let client = Client::attach(app.id()).await.unwrap();
        let session = client.trace(methods()).await.unwrap();
        let mut map = CodeMap::default();
        list(&client, &mut map).await;

        let info = map.runtime().unwrap();
        assert_eq!(u32::from(info.version[0]), runtime.major());
        assert_eq!(info.gc_mode(), "workstation, concurrent");
        assert!(map.has_rundown() && info.path.ends_with("/libcoreclr.so"));
        let main = map.bodies().find(|it| it.name == "Main").unwrap();
        let module = main.module().unwrap();
        assert!(module.path.ends_with("/Code.dll") && main.token >> 24 == 6);
        assert!(module.pdb.as_ref().unwrap().path.ends_with("Code.pdb"));
        assert!(il_offsets(main) > 3);
        let write = body(&map, "WriteLine", Tier::ReadyToRun);
        assert!(write.module().is_some() && write.size > 0);

        for command in ["loop", "precompiled", "dynamic"] {
            run(&mut app, command);
        }
        // Its unload is an event of another thread, and can come first.
        let mut loaded = u64::MAX;
        for_each_event(&stop(session).await, |event| {
            map.apply(&event);
            let told = CodeMap::default().apply(&event);
            if told.is_some_and(|it| it.name == "ShortLived") {
                loaded = loaded.min(event.time);
            }
        });
        let now = u64::MAX - 1;
        let replaced = body(&map, "HotLoop", Tier::OnStackReplacement);
        assert_eq!(map.of_method(replaced.method).len(), 2);
        assert!(
            map.of_method(replaced.method)
                .iter()
                .all(|it| il_offsets(it) > 1)
        );

        let dynamic = body(&map, "ShortLived", Tier::Optimized);
        let there = |time| {
            map.at(dynamic.start, time)
                .is_some_and(|it| **it == *dynamic)
        };
        assert_eq!([loaded - 1, loaded, now].map(there), [false, true, false]);
        assert_eq!(dynamic.origin, Origin::Dynamic);

        let start = body(&map, "ToHexString", Tier::ReadyToRun).start;
        let announced = map.at(start + 9, now).unwrap().clone();
        assert_eq!((&*announced.name, announced.size), ("ToHexString", 0));
        list(&client, &mut map).await;
        let listed = map.at(start + 9, now).unwrap();
        assert!(listed.method == announced.method && listed.module().is_some());
        assert_eq!(map.refused(), 0);
    }
}

#[tokio::test]
async fn the_server_collector_is_told() {
    for runtime in Runtime::all() {
        let app = start(&runtime, true);
        let mut map = CodeMap::default();
        list(&Client::attach(app.id()).await.unwrap(), &mut map).await;
        assert!(map.runtime().unwrap().server_gc);
    }
}

#[tokio::test]
async fn events_that_a_runtime_drops_are_counted() {
    for runtime in Runtime::all() {
        let mut app = start(&runtime, false);
        let client = Client::attach(app.id()).await.unwrap();
        let provider = Provider::new("Flood", 0, 5);
        let session = client.trace(Tracing::new([provider]).buffer_megabytes(1));
        let session = session.await.unwrap();
        // Nothing reads the stream meanwhile.
        run(&mut app, "flood");
        let (mut reader, mut events) = (Reader::default(), 0);
        let pushed = reader.push(&stop(session).await, |item| {
            events += u64::from(matches!(item, Item::Event(it) if it.kind.name == "Drip"));
        });
        assert!(pushed.is_ok() && events > 0 && reader.dropped() > 0);
        assert_eq!(events + reader.dropped(), 20_000);
    }
}
