//! The layouts of the runtime's events about code.

use super::il_map::IlMap;
use super::{
    Code, CodeId, MethodId, Module, ModuleId, Origin, PROVIDER, PdbReference, RUNDOWN_PROVIDER,
    Tier,
};
use crate::nettrace::{Cursor, Event, Malformed};

/// What the runtime says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeInfo {
    /// Major, minor and patch.
    pub version: [u16; 3],
    /// The collector has a heap and a thread for each processor.
    pub server_gc: bool,
    /// The collector may work in the background.
    pub concurrent_gc: bool,
    /// `libcoreclr.so`, or the executable of a single-file app, as the target sees it.
    pub path: String,
}

impl RuntimeInfo {
    /// The collector's mode, in words.
    pub fn gc_mode(&self) -> &'static str {
        match (self.server_gc, self.concurrent_gc) {
            (true, true) => "server, concurrent",
            (true, false) => "server",
            (false, true) => "workstation, concurrent",
            (false, false) => "workstation",
        }
    }
}

/// What an event says of the time at which a body exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    Loaded,
    Listed,
    Unloaded,
}

/// A method, and the version of its code.
pub type BodyKey = (MethodId, u64);

pub enum CodeEvent {
    Method(Sighting, Code),
    PrecompiledEntry(Code),
    /// It follows a load, but comes before a rundown's method.
    IlMap(Sighting, BodyKey, IlMap),
    Module(Sighting, Module),
    Runtime(RuntimeInfo),
    RundownEnd,
}

/// `None` for an event that is not about code.
pub fn parse(event: &Event<'_>) -> Result<Option<CodeEvent>, Malformed> {
    use Sighting::{Listed, Loaded, Unloaded};
    let rundown = match event.kind.provider.as_str() {
        PROVIDER => false,
        RUNDOWN_PROVIDER => true,
        _ => return Ok(None),
    };
    let (fields, version) = (Cursor::new(event.payload), event.kind.version);
    Ok(Some(match (rundown, event.kind.id) {
        (false, 143) => CodeEvent::Method(Loaded, method(fields, version)?),
        (false, 144) => CodeEvent::Method(Unloaded, method(fields, version)?),
        (true, 143 | 144) => CodeEvent::Method(Listed, method(fields, version)?),
        (false, 159) => CodeEvent::PrecompiledEntry(precompiled_entry(fields)?),
        (false, 190) => il_map(Loaded, fields)?,
        (true, 149 | 150) => il_map(Listed, fields)?,
        (false, 152) => CodeEvent::Module(Loaded, module(fields, version)?),
        (false, 153) => CodeEvent::Module(Unloaded, module(fields, version)?),
        (true, 153 | 154) => CodeEvent::Module(Listed, module(fields, version)?),
        (_, 187) => CodeEvent::Runtime(runtime(fields)?),
        (true, 146) => CodeEvent::RundownEnd,
        _ => return Ok(None),
    }))
}

/// Reads a method's three names. The caller fills in the rest.
fn named(method: MethodId, fields: &mut Cursor<'_>) -> Result<Code, Malformed> {
    Ok(Code {
        id: CodeId::default(),
        start: 0,
        size: 0,
        method,
        module_id: ModuleId(0),
        token: 0,
        type_name: fields.utf16()?,
        name: fields.utf16()?,
        signature: fields.utf16()?,
        tier: Tier::ReadyToRun,
        origin: Origin::Assembly,
        version: 0,
        module: Default::default(),
        il_map: Default::default(),
    })
}

fn method(mut fields: Cursor<'_>, event_version: u32) -> Result<Code, Malformed> {
    const DYNAMIC: u32 = 0x1;
    const JITTED: u32 = 0x8;
    const HELPER: u32 = 0x10;

    let (method, module_id) = (MethodId(fields.u64()?), ModuleId(fields.u64()?));
    let (start, size) = (fields.u64()?, fields.u32()?);
    let (token, flags) = (fields.u32()?, fields.u32()?);
    let code = named(method, &mut fields)?;
    let mut version = 0;
    if event_version >= 2 {
        let _instance = fields.u16()?;
        version = fields.u64()?;
    }
    let tier = match flags >> 7 & 7 {
        _ if flags & (JITTED | HELPER) == 0 => Tier::ReadyToRun,
        1 => Tier::Unoptimized,
        2 => Tier::Optimized,
        3 => Tier::Tier0,
        4 => Tier::Tier1,
        5 => Tier::OnStackReplacement,
        6 => Tier::Tier0Instrumented,
        7 => Tier::Tier1Instrumented,
        _ => Tier::Unknown,
    };
    let origin = if flags & HELPER != 0 || code.name.starts_with("IL_STUB_") {
        Origin::Stub
    } else if flags & DYNAMIC != 0 {
        Origin::Dynamic
    } else {
        Origin::Assembly
    };
    Ok(Code {
        start,
        size,
        module_id,
        token,
        tier,
        origin,
        version,
        ..code
    })
}

fn precompiled_entry(mut fields: Cursor<'_>) -> Result<Code, Malformed> {
    let code = named(MethodId(fields.u64()?), &mut fields)?;
    let start = fields.u64()?;
    Ok(Code { start, ..code })
}

fn il_map(sighting: Sighting, mut fields: Cursor<'_>) -> Result<CodeEvent, Malformed> {
    let key = (MethodId(fields.u64()?), fields.u64()?);
    let _extent = fields.u8()?;
    Ok(CodeEvent::IlMap(sighting, key, IlMap::parse(&mut fields)?))
}

fn module(mut fields: Cursor<'_>, event_version: u32) -> Result<Module, Malformed> {
    const DYNAMIC: u32 = 0x4;

    let (id, _assembly) = (ModuleId(fields.u64()?), fields.u64()?);
    let (flags, _reserved) = (fields.u32()?, fields.u32()?);
    let (path, _native_path) = (fields.utf16()?, fields.utf16()?);
    let mut pdb = None;
    if event_version >= 2 {
        let _instance = fields.u16()?;
        pdb = Some(PdbReference {
            guid: fields.array()?,
            age: fields.u32()?,
            path: fields.utf16()?,
        });
    }
    Ok(Module {
        id,
        path,
        dynamic: flags & DYNAMIC != 0,
        pdb: pdb.filter(|pdb| pdb.guid != [0; 16]),
    })
}

fn runtime(mut fields: Cursor<'_>) -> Result<RuntimeInfo, Malformed> {
    const CONCURRENT_GC: u32 = 0x1;
    const SERVER_GC: u32 = 0x1000;

    let (_instance, _edition) = (fields.u16()?, fields.u16()?);
    let version = [fields.u16()?, fields.u16()?, fields.u16()?];
    let (_revision, _file_version) = (fields.u16()?, fields.u64()?);
    let (flags, _mode) = (fields.u32()?, fields.u8()?);
    let (_command_line, _com_object) = (fields.utf16()?, fields.array::<16>()?);
    Ok(RuntimeInfo {
        version,
        server_gc: flags & SERVER_GC != 0,
        concurrent_gc: flags & CONCURRENT_GC != 0,
        path: fields.utf16()?,
    })
}
