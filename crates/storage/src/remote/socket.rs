//! The TCP connections under ureq. Each wait on one ends when the work is interrupted, or the try's patience is up.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use slidegate_core::Interrupt;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Error, Timeout};

/// How often a waiting thread looks whether it was interrupted.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// A connection that was used this recently is taken to be open without asking the system.
const SURELY_OPEN: Duration = Duration::from_secs(1);

thread_local! {
    /// How long the try on this thread waits for a connection, or for the reply's next byte.
    pub(super) static PATIENCE: Cell<Duration> = const { Cell::new(Duration::from_secs(30)) };
}

/// Calls `glance`, which waits for [`GLANCE`] at most, until it gives something.
fn wait<T>(mut glance: impl FnMut() -> io::Result<Option<T>>) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        if let Some(done) = glance()? {
            return Ok(done);
        }
        if started.elapsed() >= PATIENCE.get() || Interrupt::check_watched().is_err() {
            return Err(Error::Timeout(Timeout::PerRead));
        }
    }
}

/// ureq would look the host up for every request. [`SocketConnector`] does so for every connection.
#[derive(Debug)]
pub(super) struct NoLookup;

impl Resolver for NoLookup {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

fn connect(host_and_port: &str, patience: Duration) -> io::Result<TcpStream> {
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    let addresses: Vec<_> = host_and_port.to_socket_addrs()?.collect();
    for address in &addresses {
        // A host's first address can be of a family that has no route, which must leave time for the next.
        connected = TcpStream::connect_timeout(address, patience / addresses.len().min(3) as u32);
        if connected.is_ok() {
            break;
        }
    }
    let stream = connected?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(GLANCE))?;
    stream.set_write_timeout(Some(patience))?;
    Ok(stream)
}

#[derive(Debug)]
pub(super) struct SocketConnector;

impl<In: Transport> Connector<In> for SocketConnector {
    type Out = Either<In, Socket>;

    fn connect(&self, details: &ConnectionDetails, tunnel: Option<In>) -> Result<Option<Self::Out>, Error> {
        if let Some(tunnel) = tunnel {
            return Ok(Some(Either::A(tunnel)));
        }
        let parts = details.uri.scheme().zip(details.uri.authority());
        let target = parts.and_then(|(scheme, authority)| DefaultResolver::host_and_port(scheme, authority));
        let (target, patience) = (target.ok_or(Error::BadUri(String::new()))?, PATIENCE.get());
        // Neither the look-up nor connecting can be interrupted, so they get a thread that can be left behind.
        let (outbox, inbox) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            _ = outbox.send(crate::descriptors::with_room(|| connect(&target, patience)));
        })?;
        let stream = wait(|| inbox.recv_timeout(GLANCE).ok().transpose())?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(Socket { stream, buffers, last_used: Instant::now() })))
    }
}

#[derive(Debug)]
pub(super) struct Socket {
    stream: TcpStream,
    buffers: LazyBuffers,
    last_used: Instant,
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        // A long reply that keeps coming must end too.
        Interrupt::check_watched().map_err(|_| Error::Timeout(Timeout::PerRead))?;
        let amount = wait(|| match self.stream.read(self.buffers.input_append_buf()) {
            Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => Ok(None),
            read => read.map(Some),
        })?;
        self.buffers.input_appended(amount);
        self.last_used = Instant::now();
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        let is_silent = || {
            self.stream.set_nonblocking(true)?;
            let peeked = self.stream.peek(&mut [0]);
            self.stream.set_nonblocking(false)?;
            io::Result::Ok(peeked.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock))
        };
        self.last_used.elapsed() < SURELY_OPEN || is_silent().unwrap_or(false)
    }
}
