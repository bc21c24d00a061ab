//! Asks the shop for each of its routes in turn, on a few connections, until either is ended.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;

const CONNECTIONS: usize = 4;

fn main() -> ExitCode {
    let address = std::env::args()
        .nth(1)
        .and_then(|text| text.parse::<SocketAddr>().ok());
    let Some(address) = address.filter(|address| address.ip().is_loopback()) else {
        eprintln!("usage: shop-load 127.0.0.1:PORT");
        return ExitCode::from(2);
    };
    std::thread::scope(|threads| {
        for _ in 0..CONNECTIONS {
            threads.spawn(|| match ask_for_ever(address) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    eprintln!("nothing listens at {address}; start shop first");
                }
                _ => {}
            });
        }
    });
    ExitCode::SUCCESS
}

fn ask_for_ever(address: SocketAddr) -> io::Result<()> {
    let mut connection = BufReader::new(TcpStream::connect(address)?);
    for route in ["checkout", "search"].into_iter().cycle() {
        let request = format!("GET /{route} HTTP/1.1\r\nhost: shop\r\n\r\n");
        connection.get_mut().write_all(request.as_bytes())?;
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            if connection.read_line(&mut line)? == 0 {
                return Ok(());
            }
            if let Some(value) = line.strip_prefix("content-length:") {
                length = value.trim().parse().map_err(io::Error::other)?;
            }
        }
        connection.read_exact(&mut vec![0; length])?;
    }
    Ok(())
}
