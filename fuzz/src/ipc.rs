//! The replies of a diagnostics socket, through the real client and a socket of the check's own.
//!
//! An input's first part chooses the request. Each further part is the reply on one connection.

use awaitscope_dotnet::ipc::{Client, IpcError, Provider, Rundown, Tracing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::Target;
use crate::input::{self, fields, utf16};

/// Finds requests that succeed.
pub const TARGET: Target = Target { check, seeds };

const HEADER_BYTES: usize = 20;

fn check(bytes: &[u8]) -> usize {
    let mut parts = input::parts(bytes);
    let request = parts.next().and_then(<[u8]>::first).copied().unwrap_or(0);
    let replies: Vec<_> = parts.map(with_header).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = tokio.unwrap().block_on(async {
        tokio::spawn(serve(UnixListener::bind(&path).unwrap(), replies.clone()));
        ask(request, &Client::at(&path).unwrap(), &replies).await
    });
    if let Err(error) = &outcome {
        assert!(!matches!(error, IpcError::Hang(_)), "each reply has ended");
        assert!(error.to_string().len() < 1000);
    }
    outcome.is_ok().into()
}

/// A part that has no header is a status and a payload, and gets the right one.
fn with_header(part: &[u8]) -> Vec<u8> {
    match part {
        [] | [b'D', ..] => part.into(),
        [status, payload @ ..] => {
            let size = (HEADER_BYTES + payload.len()) as u16;
            [
                b"DOTNET_IPC_V1\0",
                &*fields![size, 0xffu8, status, 0u16],
                payload,
            ]
            .concat()
        }
    }
}

async fn serve(listener: UnixListener, replies: Vec<Vec<u8>>) {
    let (mut replies, mut open) = (replies.into_iter(), Vec::new());
    while let Ok((mut stream, _)) = listener.accept().await {
        // The client may have hung up.
        let _ = stream.write_all(&replies.next().unwrap_or_default()).await;
        let _ = stream.shutdown().await;
        open.push(stream);
    }
}

async fn ask(request: u8, client: &Client, replies: &[Vec<u8>]) -> Result<(), IpcError> {
    match request % 4 {
        0 => {
            let info = client.process_info().await?;
            info.major_version();
            let longest = replies.iter().map(Vec::len).max().unwrap();
            assert!(info.command_line.len() + info.os.len() <= 2 * longest);
            Ok(())
        }
        1 => client.resume().await,
        2 => client.apply_startup_hook("/hook.dll".as_ref()).await,
        _ => {
            let tracing = Tracing::new([Provider::new("Provider", 1, 4)]);
            let tracing = tracing
                .rundown(Rundown::USUAL)
                .stack_walks(request & 4 != 0);
            let (mut session, mut events) = (client.trace(tracing).await?, Vec::new());
            session.stop();
            session.read_to_end(&mut events).await?;
            let is_rest_of = |reply: &Vec<u8>| {
                let size = reply
                    .get(14..16)
                    .map(|it| u16::from_le_bytes([it[0], it[1]]));
                size.and_then(|size| reply.get(size.into()..)) == Some(&events)
            };
            assert!(
                replies.iter().any(is_rest_of),
                "a session's stream starts where its reply ends"
            );
            Ok(())
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let text = |text: &str| [fields![text.encode_utf16().count() as u32 + 1], utf16(text)].concat();
    let texts = [
        "app --é",
        "Linux",
        "x64",
        "App",
        "10.0.1+b0f34d5",
        "linux-x64",
    ]
    .map(text);
    let info =
        |head: &[u8], count| [head, &fields![7u64, 9u128], &texts[..count].concat()].concat();
    let unknown = || fields![0xffu8, 0x8013_1385u32];
    let session = [with_header(&fields![0u8, 77u64]), b"Nettrace".into()].concat();
    let conversations: [&[Vec<u8>]; 7] = [
        &[vec![0], info(&[0, 1, 0, 0, 0], 6)],
        &[vec![0], unknown(), with_header(&info(&[0], 5))],
        &[vec![0], unknown(), unknown(), info(&[0], 3)],
        &[vec![1], vec![0; 5]],
        &[vec![2], with_header(&[0; 5])],
        &[vec![3], unknown(), session.clone()],
        &[vec![7], session],
    ];
    conversations.map(input::join).into()
}
