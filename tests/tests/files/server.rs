//! Servers for the debuginfod tests, on a loopback of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

/// From now on this thread, and all that it starts, has a network with nothing but loopback.
pub fn leave_the_network() {
    // SAFETY: the call takes no pointer, and changes only this thread's network namespace.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    let up = Command::new("ip")
        .args(["link", "set", "lo", "up"])
        .status();
    assert!(up.unwrap().success());
}

/// A server that does what its test says.
pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` gets the head of each request. A connection stays open until the client closes it.
    pub fn start(answer: impl Fn(&str, &TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (requests, answer) = (Arc::clone(&mock.requests), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, answer) = (Arc::clone(&requests), Arc::clone(&answer));
                std::thread::spawn(move || {
                    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let head: Vec<_> = lines.by_ref().take_while(|it| !it.is_empty()).collect();
                    requests.lock().unwrap().push(head.join("\n"));
                    answer(&head.join("\n"), &stream);
                    lines.for_each(drop);
                });
            }
        });
        mock
    }

    /// One that has `file` as the debug file of `id`, and nothing else.
    pub fn with_file(id: String, file: Vec<u8>) -> Self {
        Self::start(move |request, stream| {
            match request.starts_with(&format!("GET /buildid/{id}/debuginfo ")) {
                true => respond(stream, "200 OK", &file),
                false => respond(stream, "404 Not Found", b""),
            }
        })
    }

    /// Their heads, since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// `status` may go on with lines of headers.
pub fn respond(mut stream: &TcpStream, status: &str, body: &[u8]) {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    // The client may have seen enough.
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

/// Sends the start of an ELF file, then `piece` zeros every 10 ms for ever.
pub fn never_end(mut stream: &TcpStream, piece: usize) {
    let mut sent = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n\x7fELF");
    while sent.is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(10));
        sent = stream.write_all(&vec![0; piece]);
    }
}
