//! Finds in an event's stack the async method that caused it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::async_profiler::Frame;
use crate::code::{Code, CodeMap, ModuleId};
use crate::heap::{PARALLEL, WHEN_EACH};
use crate::waits::{Ledger, Site, SiteId};

const BUILDERS: &str = "System.Runtime.CompilerServices.";
/// So many frames tell one call of a method from another. An event's stack is cut at 100.
const INSTANCE_FRAMES: usize = 48;

/// Where an event comes from. A method is a site without a line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// In the innermost async method.
    pub site: Option<SiteId>,
    pub method: Option<SiteId>,
    /// The async method that called that one, if it was called and not resumed.
    pub caller: Option<SiteId>,
    /// Where it did so.
    pub call: Option<SiteId>,
    pub is_yield: bool,
    pub part: Part,
    /// A hash of the frames outside `method`.
    pub instance: u64,
    /// The same for `caller`.
    pub caller_instance: u64,
}

/// Which of the library's async methods it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Other,
    /// Of a parallel loop.
    Worker,
    /// The iterator of `WhenEach`.
    Each,
}

#[derive(Clone, Copy, Debug)]
enum Class {
    Async {
        site: SiteId,
        method: SiteId,
        part: Part,
    },
    /// What is outside it did not call what is inside.
    Boundary,
    Yield,
    Other,
}

#[derive(Debug, Default)]
pub struct Sites {
    classes: FxHashMap<u64, Class>,
    methods: FxHashMap<(ModuleId, u32), SiteId>,
    unloads: u64,
}

impl Sites {
    pub fn bytes(&self) -> usize {
        2 * (self.classes.len() + self.methods.len()) * size_of::<(u64, Class)>()
    }

    /// After an unload, an address can stand for other code.
    pub fn follow_unloads(&mut self, code: &CodeMap) {
        if std::mem::replace(&mut self.unloads, code.module_unloads()) != self.unloads {
            self.classes.clear();
            self.methods.clear();
        }
    }

    /// `stack` has return addresses, leaf first.
    pub fn origin(
        &mut self,
        stack: Option<&[u64]>,
        time: u64,
        code: &CodeMap,
        ledger: &mut Ledger,
    ) -> Origin {
        let mut origin = Origin::default();
        let mut frames = stack.unwrap_or_default().iter();
        while let Some(address) = frames.next() {
            let outside = &frames.as_slice()[..frames.len().min(INSTANCE_FRAMES)];
            // Unknown code may be the very method that is looked for.
            match self.class(address.wrapping_sub(1), time, code, ledger) {
                None | Some(Class::Boundary) => break,
                Some(Class::Async { site, method, .. }) if origin.method.is_some() => {
                    origin.caller_instance = FxBuildHasher.hash_one(outside);
                    (origin.call, origin.caller) = (Some(site), Some(method));
                    break;
                }
                Some(Class::Async { site, method, part }) => {
                    origin.instance = FxBuildHasher.hash_one(outside);
                    (origin.site, origin.method, origin.part) = (Some(site), Some(method), part);
                }
                Some(Class::Yield) => origin.is_yield |= origin.method.is_none(),
                Some(Class::Other) => {}
            }
        }
        origin
    }

    fn class(
        &mut self,
        address: u64,
        time: u64,
        code: &CodeMap,
        ledger: &mut Ledger,
    ) -> Option<Class> {
        if let Some(&class) = self.classes.get(&address) {
            return Some(class);
        }
        let frame = Frame::at(address, time, code);
        let body = frame.code.clone()?;
        let class = if is_boundary(&body) {
            Class::Boundary
        } else if let Some(builder) = body.type_name.strip_prefix(BUILDERS) {
            match builder.starts_with("YieldAwaitable") {
                true => Class::Yield,
                false => Class::Other,
            }
        } else if body.name == "MoveNext" && body.signature.starts_with("instance void") {
            let method = self.methods.entry((body.module_id, body.token));
            Class::Async {
                method: *method.or_insert_with(|| ledger.site(Site::Code(frame.clone().running()))),
                site: ledger.site(Site::Code(frame)),
                part: match &body.type_name {
                    name if name.starts_with(PARALLEL) => Part::Worker,
                    name if name.starts_with(WHEN_EACH) => Part::Each,
                    _ => Part::Other,
                },
            }
        } else {
            Class::Other
        };
        self.classes.insert(address, class);
        Some(class)
    }
}

fn is_boundary(code: &Code) -> bool {
    let name = code.name.as_str();
    match code.type_name.as_str() {
        "System.Threading.Tasks.Task" => {
            matches!(name, "RunContinuations" | "ExecuteWithThreadLocal")
        }
        other => {
            other.starts_with(BUILDERS) && other.contains("StateMachineBox`1") && name == "MoveNext"
        }
    }
}
