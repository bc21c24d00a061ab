//! A store on loopback that keeps nothing.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

/// Returns the address of one that answers each request with `status`.
pub fn answering(status: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        // A daemon that stops may hang up.
        (listener.incoming().flatten()).for_each(|stream| _ = answer(&stream, status));
    });
    url
}

fn answer(mut stream: &TcpStream, status: u16) -> io::Result<()> {
    let mut request = BufReader::new(stream);
    let head = (&mut request).lines().map_while(Result::ok);
    let lengths = (head.take_while(|line| !line.is_empty())).filter_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let length = lengths.last().unwrap_or(0);
    io::copy(&mut request.take(length), &mut io::sink())?;
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )
}
