//! Gets the object's maps and programs into the kernel. `aya-obj` parses and links it; aya's own
//! loader is not used, because it always parses all of the kernel's types.

mod btf;
pub mod calls;

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::{Map, MapData};
use aya::programs::ProgramError;
use aya::{Btf, Endianness};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::bpf_prog_type::*;
use aya_obj::{Object, ProgramSection, VerifierLog};
use memmap2::MmapOptions;

use self::btf::Types;
use self::calls::{NewMap, Program};
use crate::SamplerError;
use crate::machine::OBJECT;

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
/// Older kernels keep the start of a log that is too long, and the reason is at its end.
const LOG_BYTES: usize = 64 << 20;

/// The maps are in the kernel, and the programs are ready to follow.
pub struct Loader {
    object: Object,
    own_types: OwnedFd,
    maps: HashMap<String, OwnedFd>,
    /// The number of the function that iterators of tasks attach to, if one is to be loaded.
    task_iterator: Option<u32>,
}

fn invalid(error: impl Into<Box<dyn Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl Loader {
    /// Sets the programs' `constants`, and lets `adjust` change each map before it is made.
    pub fn new(
        constants: &[(&str, &[u8])],
        iterates: bool,
        adjust: impl Fn(&str, &mut NewMap),
    ) -> Result<Self, SamplerError> {
        let mut object = Object::parse(OBJECT).expect("the object is sound");
        let constants = constants.iter().map(|&(name, value)| (name, (value, true)));
        (object.patch_map_data(constants.collect())).expect("the object defines them");
        // What Linux 5.17 takes.
        let features = BtfFeatures::new(true, true, true, false, true, true, true, false);
        let own = object.fixup_and_sanitize_btf(&features).ok().flatten();
        let own = own.expect("the object has types").to_bytes();

        let at_maps = SamplerError::at("create BPF maps");
        let maps = create_maps(&object, adjust).map_err(&at_maps)?;
        let own_types = calls::load_types(&own).map_err(&at_maps)?;
        let task_iterator = fit_to_kernel(&mut object, &own, iterates)
            .map_err(SamplerError::at("read the kernel's types"))?;

        let sections = object.functions.keys().map(|key| key.0).collect();
        let definitions = std::mem::take(&mut object.maps);
        let placed = (definitions.iter()).map(|(name, it)| (&**name, maps[name].as_raw_fd(), it));
        (object.relocate_maps(placed, &sections))
            .and_then(|()| object.relocate_calls(&sections))
            .expect("the object is sound");
        Ok(Self {
            object,
            own_types,
            maps,
            task_iterator,
        })
    }

    /// Has the kernel verify the program `name`.
    pub fn load(&self, name: &str) -> Result<OwnedFd, ProgramError> {
        let definition = &self.object.programs[name];
        let (kind, iterates) = match definition.section {
            ProgramSection::PerfEvent => (BPF_PROG_TYPE_PERF_EVENT, None),
            ProgramSection::Iter { .. } => (BPF_PROG_TYPE_TRACING, self.task_iterator),
            _ => (BPF_PROG_TYPE_RAW_TRACEPOINT, None),
        };
        let program = Program {
            kind,
            code: &self.object.functions[&definition.function_key()],
            license: &definition.license,
            types: self.own_types.as_fd(),
            iterates,
        };
        program.load(&mut []).or_else(|io_error| {
            let mut log = vec![0; LOG_BYTES];
            program.load(&mut log).map_err(|_| {
                let text = log.split(|&byte| byte == 0).next().unwrap_or_default();
                ProgramError::LoadError {
                    io_error,
                    verifier_log: VerifierLog::new(String::from_utf8_lossy(text).into()),
                }
            })
        })
    }

    pub fn descriptor(&self, name: &str) -> Result<OwnedFd, SamplerError> {
        (self.maps[name].try_clone()).map_err(SamplerError::at("share BPF maps"))
    }

    /// The map `name`, which is of this `kind` and type.
    pub fn map<T: TryFrom<Map>>(
        &self,
        name: &str,
        kind: fn(MapData) -> Map,
    ) -> Result<T, SamplerError> {
        let map = MapData::from_fd(self.descriptor(name)?);
        let typed = kind(map.map_err(SamplerError::at("share BPF maps"))?).try_into();
        Ok(typed.ok().expect("the object defines it with this type"))
    }
}

fn create_maps(
    object: &Object,
    adjust: impl Fn(&str, &mut NewMap),
) -> io::Result<HashMap<String, OwnedFd>> {
    let described = |name: &str, map: &aya_obj::Map| NewMap {
        kind: map.map_type(),
        key_bytes: map.key_size(),
        value_bytes: map.value_size(),
        entries: map.max_entries(),
        flags: map.map_flags(),
        name: calls::short_name(name),
        ..Default::default()
    };
    let create = |(name, definition): (&String, &aya_obj::Map)| {
        let model = definition.inner().map(|it| described(name, &it).create());
        let (model, mut new) = (model.transpose()?, described(name, definition));
        if let Some(model) = &model {
            (new.model, new.value_bytes) = (model.as_raw_fd().cast_unsigned(), 4);
        }
        adjust(name, &mut new);
        let map = new.create()?;
        if !definition.data().is_empty() {
            // SAFETY: the constants are an array of one element, which is this.
            unsafe { calls::set_element(map.as_fd(), 0, definition.data()) }?;
            calls::freeze(map.as_fd())?;
        }
        Ok((name.clone(), map))
    };
    object.maps.iter().map(create).collect()
}

/// Gives the programs the offsets of this kernel's fields. Returns [`Loader::task_iterator`].
fn fit_to_kernel(object: &mut Object, own: &[u8], iterates: bool) -> io::Result<Option<u32>> {
    let mut file = File::open(KERNEL_TYPES)?;
    // SAFETY: it is the kernel's constant memory. Linux 6.16 was the first to map it.
    let mapped = unsafe { MmapOptions::new().map_copy_read_only(&file) };
    let mut copy = Vec::new();
    if mapped.is_err() {
        file.read_to_end(&mut copy)?;
    }
    let all = Types::index(mapped.as_deref().unwrap_or(&copy));
    let (all, own) = (all.zip(Types::index(own))).ok_or_else(|| invalid("unknown format"))?;
    let shared = Btf::parse(&all.shared_with(&own), Endianness::default()).map_err(invalid)?;
    object.relocate_btf(&shared).map_err(invalid)?;
    Ok(iterates.then(|| all.function(c"bpf_iter_task")).flatten())
}
