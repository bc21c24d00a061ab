//! The framing of messages, and the values in them.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::IpcError;

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_SIZE: usize = 20;
pub(super) const SESSION_REPLY_SIZE: usize = HEADER_SIZE + 8;
const SUCCESS: [u8; 2] = [0xff, 0x00];
const FAILURE: [u8; 2] = [0xff, 0xff];
const UNKNOWN_COMMAND: u32 = 0x8013_1385;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    StopTracing,
    CollectTracing2,
    CollectTracing3,
    CollectTracing4,
    CollectTracing5,
    ProcessInfo,
    ProcessInfo2,
    ProcessInfo3,
    ResumeRuntime,
    ApplyStartupHook,
}

impl Command {
    /// The name, the command set and id, and the first version of .NET that has it.
    fn facts(self) -> (&'static str, [u8; 2], u32) {
        match self {
            Self::StopTracing => ("StopTracing", [2, 1], 3),
            Self::CollectTracing2 => ("CollectTracing2", [2, 3], 3),
            Self::CollectTracing3 => ("CollectTracing3", [2, 4], 9),
            Self::CollectTracing4 => ("CollectTracing4", [2, 5], 9),
            Self::CollectTracing5 => ("CollectTracing5", [2, 6], 10),
            Self::ProcessInfo => ("ProcessInfo", [4, 0], 5),
            Self::ProcessInfo2 => ("ProcessInfo2", [4, 4], 6),
            Self::ProcessInfo3 => ("ProcessInfo3", [4, 8], 8),
            Self::ResumeRuntime => ("ResumeRuntime", [4, 1], 5),
            Self::ApplyStartupHook => ("ApplyStartupHook", [4, 7], 8),
        }
    }

    pub(super) fn opens_session(self) -> bool {
        matches!(self.facts().1, [2, 3..=6])
    }

    pub(super) fn too_old_for(self, wanted: &'static str) -> IpcError {
        let since = self.facts().2;
        IpcError::TooOld { wanted, since }
    }

    fn error(self, code: u32) -> IpcError {
        let command = self.facts().0;
        match code {
            UNKNOWN_COMMAND => self.too_old_for(command),
            _ => IpcError::Refused { command, code },
        }
    }
}

/// A message that is being written.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) command: Command,
    payload: Vec<u8>,
}

impl Request {
    pub(super) fn new(command: Command) -> Self {
        let payload = Vec::new();
        Self { command, payload }
    }

    pub(super) fn stop(session: u64) -> Self {
        let mut request = Self::new(Command::StopTracing);
        request.u64(session);
        request
    }

    pub(super) fn bool(&mut self, value: bool) -> &mut Self {
        self.payload.push(value.into());
        self
    }

    pub(super) fn u32(&mut self, value: u32) -> &mut Self {
        self.payload.extend(value.to_le_bytes());
        self
    }

    pub(super) fn u64(&mut self, value: u64) -> &mut Self {
        self.payload.extend(value.to_le_bytes());
        self
    }

    /// A count that does not fit makes the message too long anyway.
    pub(super) fn count(&mut self, count: usize) -> &mut Self {
        self.u32(u32::try_from(count).unwrap_or(u32::MAX))
    }

    pub(super) fn string(&mut self, text: &str) -> &mut Self {
        if text.is_empty() {
            return self.u32(0);
        }
        let units = text.encode_utf16().chain([0]);
        self.count(units.clone().count());
        self.payload.extend(units.flat_map(u16::to_le_bytes));
        self
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>, IpcError> {
        let size = u16::try_from(HEADER_SIZE + self.payload.len())
            .map_err(|_| IpcError::Request("it is over 64 KB"))?;
        let code = self.command.facts().1;
        Ok([
            &MAGIC[..],
            &size.to_le_bytes(),
            &code,
            &[0; 2],
            &self.payload,
        ]
        .concat())
    }
}

/// Reads the reply to `command` and not a byte more. Returns the payload of a success.
pub(super) async fn read_reply(
    stream: &mut (impl AsyncRead + Unpin),
    command: Command,
) -> Result<Vec<u8>, IpcError> {
    let mut header = [0; HEADER_SIZE];
    stream.read_exact(&mut header).await?;
    let mut fields = Fields(&header);
    if fields.bytes()? != *MAGIC {
        return Err(IpcError::Malformed("a reply of another protocol"));
    }
    let size = usize::from(u16::from_le_bytes(fields.bytes()?))
        .checked_sub(HEADER_SIZE)
        .ok_or(IpcError::Malformed("a reply shorter than its header"))?;
    let mut payload = vec![0; size];
    stream.read_exact(&mut payload).await?;
    match fields.bytes()? {
        SUCCESS => Ok(payload),
        FAILURE => Err(command.error(Fields(&payload).u32()?)),
        _ => Err(IpcError::Malformed("neither success nor failure")),
    }
}

/// The id in `reply`, if that is a success.
pub(super) fn session_id(reply: &[u8]) -> Option<u64> {
    let mut fields = Fields(reply.strip_prefix(MAGIC)?);
    let [_size, outcome, _spare] = [(); 3].map(|()| fields.bytes().ok());
    fields.u64().ok().filter(|_| outcome == Some(SUCCESS))
}

/// For commands whose success carries a result code of its own.
pub(super) fn check_result(payload: &[u8], command: Command) -> Result<(), IpcError> {
    match Fields(payload).u32()? {
        0 => Ok(()),
        code => Err(command.error(code)),
    }
}

/// The unread rest of a payload.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

const CUT_SHORT: IpcError = IpcError::Malformed("a reply that is cut short");

impl Fields<'_> {
    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], IpcError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, IpcError> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, IpcError> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub(super) fn string(&mut self) -> Result<String, IpcError> {
        let size = (self.u32()? as usize).saturating_mul(2);
        let (bytes, rest) = self.0.split_at_checked(size).ok_or(CUT_SHORT)?;
        self.0 = rest;
        let units = bytes
            .chunks_exact(2)
            .map(|unit| u16::from_le_bytes([unit[0], unit[1]]))
            .take_while(|&unit| unit != 0);
        Ok(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
    }
}
