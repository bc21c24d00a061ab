//! Tells the SDK's trampolines by their names. A file has no ring that says where they are.

use std::cell::LazyCell;

use awaitscope_symbolizer::{FunctionName, Symbolizer};
use rustc_hash::FxHashMap;

use crate::naming::{ModuleId, Place};

const PREFIX: &str = "awaitscope_sdk::platform::trampolines::slot_";

type Names = LazyCell<Symbolizer, Box<dyn FnOnce() -> Symbolizer>>;

#[derive(Default)]
pub struct Trampolines {
    modules: FxHashMap<ModuleId, Names>,
    known: FxHashMap<Place, bool>,
}

impl Trampolines {
    /// `load` is called when the module is first asked about.
    pub fn add(&mut self, module: ModuleId, load: impl FnOnce() -> Symbolizer + 'static) {
        self.modules.insert(module, LazyCell::new(Box::new(load)));
    }

    pub fn has(&mut self, place: Place) -> bool {
        let Place::InFile(module, offset) = place else {
            return false;
        };
        *self.known.entry(place).or_insert_with(|| {
            let function = (self.modules.get(&module)).and_then(|names| names.frames(offset).pop());
            let symbol = function.and_then(|function| function.symbol);
            symbol.is_some_and(|symbol| FunctionName::demangle(&symbol).text.starts_with(PREFIX))
        })
    }
}
