//! What a process runs on, and whether it tells of its async callers.

use std::os::unix::ffi::OsStrExt;

use awaitscope_dotnet::assembly::Bytes;
use awaitscope_protocol::layout::VERSION;
use memchr::memmem;

use super::finding::{Finding, Status};
use super::process::Subject;
use super::{dotnet, generated};
use crate::capture::{Lease, RingState};
use crate::jit::Engine;
use crate::target::is_of_system;

/// Text that is in a binary even after `strip`.
const TOKIO_SOURCES: &[u8] = b"/tokio-1.";
const TOKIO_VARIABLE: &[u8] = b"TOKIO_WORKER_THREADS";
/// This goes with the symbols, where the library is linked statically.
const C_FUNCTION: &[u8] = b"awaitscope_resume";

/// What is linked into the program or into its own libraries.
#[derive(Default)]
struct Linked {
    /// With its version, if that is known.
    tokio: Option<String>,
    c_abi: bool,
    /// The program cannot be opened.
    is_hidden: bool,
}

impl Linked {
    fn of(subject: &Subject) -> Self {
        let mut linked = Self::default();
        for mapped in subject.files() {
            let name = mapped.path.file_name().unwrap_or_default();
            linked.c_abi |= name.as_bytes().starts_with(b"libawaitscope.so");
            let is_program = subject.is_program(mapped);
            if !is_program && is_of_system(&mapped.path) {
                continue;
            }
            match subject.open(mapped).and_then(|it| Bytes::map(&it).ok()) {
                Some(bytes) => {
                    linked.tokio = linked.tokio.or_else(|| tokio(&bytes));
                    linked.c_abi |= memmem::find(&bytes, C_FUNCTION).is_some();
                }
                None => linked.is_hidden |= is_program,
            }
        }
        linked
    }
}

fn tokio(binary: &[u8]) -> Option<String> {
    let Some(at) = memmem::find(binary, TOKIO_SOURCES) else {
        return memmem::find(binary, TOKIO_VARIABLE).map(|_| "tokio".into());
    };
    let after = binary[at + TOKIO_SOURCES.len()..].iter().take(16);
    let rest = after.map(|&byte| char::from(byte));
    let rest: String = rest
        .take_while(|it| matches!(it, '0'..='9' | '.'))
        .collect();
    Some(format!("tokio 1.{rest}"))
}

pub fn examine(subject: &Subject) -> Vec<Finding> {
    if let Some(deployment) = subject.dotnet {
        return dotnet::examine(subject, deployment);
    }
    let engines = subject.code.iter().map(|mapped| Engine::of(&mapped.path));
    let engine = engines.fold(Engine::Unknown, Engine::or);
    let rings = RingState::all(subject.pid);
    let mut findings = vec![runtime(engine, Linked::of(subject), !rings.is_empty())];
    findings.extend(rings.iter().map(|state| match state {
        Ok(state) => ring(state),
        Err(error) => Finding::of_error("ring", Status::Warning, error),
    }));
    if rings.len() > 1 {
        let detail = "it has several, and only the busiest gets async callers";
        findings.push(
            Finding::warning("copies of the SDK", detail).remedy("link all its parts with one"),
        );
    }
    findings.extend(generated::examine(subject, engine));
    findings
}

fn runtime(engine: Engine, linked: Linked, has_ring: bool) -> Finding {
    let name = "runtime";
    let base = match engine {
        Engine::Node => "Node.js",
        Engine::Jvm => "a JVM",
        Engine::Python => "Python",
        Engine::Unknown => "native code",
    };
    match (linked.tokio, linked.c_abi, has_ring) {
        (None, true, true) => Finding::ok(name, format_args!("{base} with the SDK's C ABI")),
        (None, true, false) => Finding::warning(
            name,
            format_args!("{base} with the SDK's C ABI but no ring, so stacks are physical"),
        )
        .remedy("allow it memfd_create, and lift its ulimit -v and ulimit -f"),
        (Some(tokio), true, true) => {
            Finding::ok(name, format_args!("{tokio} with the SDK and its C ABI"))
        }
        (Some(tokio), false, true) => Finding::ok(name, format_args!("{tokio} with the SDK")),
        (Some(tokio), _, false) => Finding::warning(
            name,
            format_args!("{tokio} without the SDK's ring, so tasks do not show who spawned them"),
        )
        .remedy("cargo add awaitscope-sdk, and replace tokio::spawn by awaitscope_sdk::spawn"),
        (None, _, true) => Finding::ok(name, format_args!("{base} with a ring")),
        _ if linked.is_hidden => Finding::unknown(name, "because its program cannot be opened"),
        _ => Finding::ok(name, format_args!("{base}, whose stacks are physical")),
    }
}

fn ring(state: &RingState) -> Finding {
    let RingState { lease, losses, .. } = state;
    let held = match lease {
        Lease::None => "free",
        Lease::Abandoned => "free (its last agent has stopped)",
        Lease::Held => "held by another agent, which a second one works beside",
    };
    let detail = format!(
        "format {VERSION}, {held}; so far {} records dropped, {} threads and {} spawn stacks refused",
        losses.records_dropped, losses.threads_refused, losses.chains_refused
    );
    match (losses.threads_refused, losses.chains_refused) {
        (0, 0) => Finding::ok("ring", detail),
        _ => Finding::warning("ring", detail)
            .remedy("restart it with fewer threads, and without ulimit -v and ulimit -f, which make the ring small"),
    }
}
