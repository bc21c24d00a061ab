//! Names and TLS, which are what a static glibc can get wrong.

use std::net::UdpSocket;
use std::process::{Command, Stdio};

use awaitscope_tests::{Target, workspace};

use crate::Scratch;

/// Answers each question for an IPv4 address with 127.0.0.1, and any other with no record.
fn serve_names(socket: &UdpSocket) {
    const HEADER: usize = 12;
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
    let mut query = [0; 512];
    while let Ok((_, asker)) = socket.recv_from(&mut query) {
        let name_end = HEADER + query[HEADER..].iter().position(|&it| it == 0).unwrap();
        let wants_ipv4 = query[name_end + 1..name_end + 3] == [0, 1];
        let mut reply = query[..name_end + 5].to_vec();
        reply[2..HEADER].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0]);
        reply.extend(wants_ipv4.then_some(ANSWER).into_iter().flatten());
        socket.send_to(&reply, asker).unwrap();
    }
}

#[test]
fn it_fetches_over_tls_from_a_name_in_the_hosts_file_and_from_one_in_dns() {
    // SAFETY: the call takes no pointer, and changes only this thread's namespaces.
    let left = unsafe { libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS) };
    assert_eq!(left, 0);
    let source = workspace().join("tests/c/named.c");
    let scratch = Scratch::after(&format!(
        "mount --make-rprivate /; ip link set lo up
         dpkg-deb --extract $DEB root
         cc -O2 -g -fno-optimize-sibling-calls -Wl,--build-id -DCASE=app -o app '{}'
         install -D app buildid/$(readelf -n app | sed -n 's/.*Build ID: //p')/debuginfo; strip app
         new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
         $new -subj /CN=root -keyout root.key -out root.pem
         $new -subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
             -addext subjectAltName=DNS:listed.test,DNS:asked.test -addext basicConstraints=CA:FALSE
         echo 127.0.0.1 listed.test > hosts; echo nameserver 127.0.0.1 > resolv.conf
         # A static command must not turn to the machine's modules.
         echo 'hosts: foreign [UNAVAIL=return] files dns' > nsswitch.conf
         if readelf -l root/usr/bin/awaitscope | grep -q INTERP; then echo hosts: files dns > nsswitch.conf; fi
         for file in hosts resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done",
        source.display()
    ));
    let names = UdpSocket::bind("127.0.0.1:53").unwrap();
    std::thread::spawn(move || serve_names(&names));
    let mut openssl = Command::new("openssl");
    openssl
        .args("s_server -accept 127.0.0.1:8443 -WWW -cert server.pem -key server.key".split(' '));
    let mut server = Target::start(openssl.current_dir(scratch.path("")).stderr(Stdio::null()));
    while server.read_line() != "ACCEPT" {}

    let named = |host: &str| {
        let variables = format!(
            "SSL_CERT_FILE=root.pem DEBUGINFOD_CACHE_PATH=$PWD/{host} DEBUGINFOD_URLS=https://{host}:8443"
        );
        let command = format!("{variables} root/usr/bin/awaitscope");
        scratch.samples(&command, "./app", "app_outer")
    };
    assert!(named("listed.test") >= 30);
    assert!(named("asked.test") >= 30);
    assert_eq!(named("not-in-the-certificate.test"), 0);
}
