//! A proxy on loopback that notes each request, delays it, and spoils the replies that a test chooses.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The connection is reset in place of a reply.
    Reset,
    /// The connection is closed in the middle of the body.
    CutShort,
    /// Nothing is ever sent.
    Stall,
    /// Half of the body is sent, and then nothing.
    StallInBody,
    /// This status and these headers are sent in place of the server's reply.
    Answer(&'static str),
    /// The reply holds other bytes, and says that they start elsewhere.
    OtherRange,
}

type Choose = Arc<dyn Fn(usize, &str) -> Option<Fault> + Send + Sync>;

struct Shared {
    server: u16,
    latency: Duration,
    choose: Mutex<Choose>,
    /// The head of each request, in lower case.
    requests: Mutex<Vec<String>>,
    body_bytes: AtomicU64,
    connections: Mutex<Vec<TcpStream>>,
    is_closed: AtomicBool,
}

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

/// Makes closing the socket send a reset.
#[allow(unsafe_code)]
fn reset_on_close(stream: &TcpStream) {
    use std::os::fd::AsRawFd;
    let linger = libc::linger { l_onoff: 1, l_linger: 0 };
    let (pointer, len) = ((&raw const linger).cast(), size_of_val(&linger) as u32);
    // SAFETY: the pointer is to a local of that length.
    let status =
        unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, pointer, len) };
    assert_eq!(status, 0);
}

impl Shared {
    /// The head and the body of the server's reply.
    fn forward(&self, request: &str) -> io::Result<(String, Vec<u8>)> {
        let mut server = TcpStream::connect(("127.0.0.1", self.server))?;
        server.write_all(format!("{request}Connection: close\r\n\r\n").as_bytes())?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply)?;
        let end =
            reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let body = reply.split_off(end + 4);
        Ok((String::from_utf8_lossy(&reply).replace("Connection: close\r\n", ""), body))
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut lines = BufReader::new(client).lines();
        loop {
            let head = lines.by_ref().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request: String = head.map(|line| line + "\r\n").collect();
            if request.is_empty() {
                return Ok(());
            }
            let mut requests = self.requests.lock().unwrap();
            let fault = self.choose.lock().unwrap()(requests.len(), &request);
            requests.push(request.to_lowercase());
            drop(requests);
            thread::sleep(self.latency);
            let (mut head, mut body) = match fault {
                Some(Fault::Reset) => {
                    reset_on_close(client);
                    return Ok(());
                }
                Some(Fault::Stall) => continue,
                Some(Fault::Answer(status)) => {
                    (format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n"), Vec::new())
                }
                _ => self.forward(&request)?,
            };
            if let Some(Fault::CutShort | Fault::StallInBody) = fault {
                body.truncate(body.len() / 2);
            }
            if fault == Some(Fault::OtherRange) && head.contains("Content-Range") {
                head = head.replace("Content-Range: bytes ", "Content-Range: bytes 1");
                body.reverse();
            }
            self.body_bytes.fetch_add(body.len() as u64, SeqCst);
            client.write_all(&[head.as_bytes(), &body].concat())?;
            if fault == Some(Fault::CutShort) {
                return client.shutdown(Shutdown::Both);
            }
        }
    }
}

impl Proxy {
    pub fn start(server: u16, latency: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            server,
            latency,
            choose: Mutex::new(Arc::new(|_, _| None)),
            requests: Mutex::default(),
            body_bytes: AtomicU64::new(0),
            connections: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        let own = shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !own.is_closed.load(SeqCst)) {
                let (shared, peer) = (own.clone(), client.peer_addr().ok());
                shared.connections.lock().unwrap().push(client.try_clone().unwrap());
                thread::spawn(move || {
                    _ = shared.serve(&client);
                    let is_other =
                        |other: &TcpStream| other.peer_addr().is_ok_and(|other| Some(other) != peer);
                    shared.connections.lock().unwrap().retain(is_other);
                });
            }
        });
        Self { port, shared }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// From now on `choose` is given each request's number and head.
    pub fn spoil(&self, choose: impl Fn(usize, &str) -> Option<Fault> + Send + Sync + 'static) {
        *self.shared.choose.lock().unwrap() = Arc::new(choose);
    }

    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn body_bytes(&self) -> u64 {
        self.shared.body_bytes.load(SeqCst)
    }

    /// Closes every connection, and takes no more.
    pub fn close(&self) {
        if !self.shared.is_closed.swap(true, SeqCst) {
            _ = TcpStream::connect(("127.0.0.1", self.port));
            self.shared
                .connections
                .lock()
                .unwrap()
                .iter()
                .for_each(|client| _ = client.shutdown(Shutdown::Both));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.close();
    }
}
