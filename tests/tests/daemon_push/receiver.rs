//! A store on loopback. It keeps each request, and answers as the test says.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use awaitscope_tests::eventually;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub query: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub time: Instant,
    /// That of the answer; 0 if there was none.
    pub status: u16,
}

pub enum Answer {
    /// A status, lines of headers, and a body.
    Full(u16, String, Vec<u8>),
    HangUp,
    /// It keeps the connection, and says nothing.
    Silence,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self::Full(status, String::new(), Vec::new())
    }
}

type Policy = Box<dyn FnMut(&Request) -> Answer + Send>;

struct State {
    policy: Policy,
    requests: Vec<Request>,
}

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// With `server.pem` and `server.key` of `folder`. A client's certificate must be from `root.pem`.
    pub fn with_tls(folder: &Path) -> Self {
        let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("root.pem")).unwrap();
        #[allow(deprecated, reason = "it is what the agent has")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone());
        let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
        let config = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![certificate("server.pem")], key);
        Self::listen(Some(config.unwrap().into()))
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            policy: Box::new(|_| Answer::status(200)),
            requests: Vec::new(),
        }));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (state, tls) = (Arc::clone(&shared), tls.clone());
                std::thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(tls) => serve(StreamOwned::new(tls.unwrap(), socket), &state),
                    None => serve(socket, &state),
                });
            }
        });
        Self { url, state }
    }

    pub fn answer(&self, policy: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.state.lock().unwrap().policy = Box::new(policy);
    }

    /// These in turn, and then success.
    pub fn answer_first(&self, answers: Vec<Answer>) {
        let mut answers = answers.into_iter();
        self.answer(move |_| answers.next().unwrap_or(Answer::status(200)));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Those that were answered with success.
    pub fn taken(&self) -> Vec<Request> {
        let all = self.requests().into_iter();
        all.filter(|it| it.status == 200).collect()
    }

    #[track_caller]
    pub fn wait_until_taken(&self, count: usize) {
        eventually("requests", || (self.taken().len() >= count).then_some(()));
    }
}

/// Until the connection ends.
fn serve(stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut lines = (&mut stream).lines().map_while(Result::ok);
        let target = lines.next()?.split(' ').nth(1)?.to_owned();
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let headers = lines.map_while(|line| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_lowercase(), value.to_owned()))
        });
        let headers = BTreeMap::from_iter(headers);
        let length = headers.get("content-length").map(|it| it.parse().unwrap());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).ok()?;
        let mut request = Request {
            path: path.into(),
            query: query.into(),
            headers,
            body,
            time: Instant::now(),
            status: 0,
        };
        let mut state = state.lock().unwrap();
        let answer = (state.policy)(&request);
        if let Answer::Full(status, ..) = answer {
            request.status = status;
        }
        state.requests.push(request);
        drop(state);
        match answer {
            Answer::Full(status, headers, body) => {
                let length = body.len();
                let head =
                    format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n{headers}\r\n");
                let to = stream.get_mut();
                to.write_all(&[head.as_bytes(), &body].concat()).ok()?;
                to.flush().ok()?;
            }
            Answer::HangUp => return None,
            Answer::Silence => {}
        }
    }
}
