//! What a runtime says of itself.

use super::IpcError;
use super::wire::{Command, Fields};

/// The answer to ProcessInfo. What an older runtime does not tell is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessInfo {
    /// The process id in the target's own PID namespace.
    pub inner_pid: u64,
    /// Tells this runtime from all others.
    pub cookie: [u8; 16],
    /// The arguments, joined by spaces.
    pub command_line: String,
    /// Such as `Linux`.
    pub os: String,
    /// Such as `x64`.
    pub architecture: String,
    /// The name of the assembly with `Main`. It can be known before the runtime has started.
    pub entry_assembly: Option<String>,
    /// Such as `10.0.0+b0f34d5`.
    pub version: Option<String>,
    /// Such as `linux-x64`.
    pub runtime_identifier: Option<String>,
}

impl ProcessInfo {
    pub(super) fn parse(payload: &[u8], command: Command) -> Result<Self, IpcError> {
        let mut fields = Fields(payload);
        let (second, third) = (
            command != Command::ProcessInfo,
            command == Command::ProcessInfo3,
        );
        if third {
            // A later version of the payload only appends fields.
            fields.u32()?;
        }
        let optional = |fields: &mut Fields, present: bool| -> Result<_, IpcError> {
            let text = present.then(|| fields.string()).transpose()?;
            Ok(text.filter(|text| !text.is_empty()))
        };
        Ok(Self {
            inner_pid: fields.u64()?,
            cookie: fields.bytes()?,
            command_line: fields.string()?,
            os: fields.string()?,
            architecture: fields.string()?,
            entry_assembly: optional(&mut fields, second)?,
            version: optional(&mut fields, second)?,
            runtime_identifier: optional(&mut fields, third)?,
        })
    }

    /// The first number of [`ProcessInfo::version`].
    pub fn major_version(&self) -> Option<u32> {
        self.version.as_ref()?.split('.').next()?.parse().ok()
    }
}
