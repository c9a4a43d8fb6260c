//! Sends one HTTP request on the calling thread, over a connection from the process's pool.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use ureq::http::{HeaderMap, Request, Response, Uri};
use ureq::tls::{Certificate, TlsConfig};
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, RustlsConnector, Transport,
};
use ureq::{Agent, AsSendBody, Body, Proxy};

use super::failure::Failure;
use super::socket::{NoLookup, SocketConnector};

/// The longest listing or token that is read.
pub(super) const LONGEST_DOCUMENT: u64 = 64 << 20;

static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let cryptography = Arc::new(rustls::crypto::ring::default_provider());
    let trusted = rustls_native_certs::load_native_certs().certs;
    let trusted = trusted.iter().map(|der| Certificate::from_der(der).to_owned());
    TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography).root_certs(trusted.into()).build()
});

/// Lets all agents share one parsed list of certificates, and resume each other's TLS sessions.
#[derive(Debug)]
struct SharedTls;

impl<In: Transport> Connector<In> for SharedTls {
    type Out = <RustlsConnector as Connector<In>>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails,
        plain: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        static CONNECTOR: LazyLock<RustlsConnector> = LazyLock::new(RustlsConnector::default);
        CONNECTOR.connect(details, plain)
    }
}

/// Whether to go where a server sends a request. A request that was signed for one host is of no use at another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Redirects {
    Follow,
    Refuse,
}

/// The requests that one agent can serve.
#[derive(PartialEq, Eq)]
struct Purpose {
    host: String,
    port: Option<u16>,
    redirects: Redirects,
    /// A forked child must not talk on its parent's connections.
    process: u32,
}

/// Agents at rest, oldest first. Each has one connection, since ureq searches its own pool on every request.
static IDLE: Mutex<VecDeque<(Purpose, Agent)>> = Mutex::new(VecDeque::new());

/// A proxy would take these for its own machine.
fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback(),
        Err(_) => matches!(host, "localhost" | "metadata.google.internal"),
    }
}

impl Purpose {
    fn of(uri: &Uri, redirects: Redirects) -> Self {
        let host = uri.host().unwrap_or_default().to_owned();
        Self { host, port: uri.port_u16(), redirects, process: std::process::id() }
    }

    fn take_agent(&self) -> Agent {
        let mut idle = IDLE.lock();
        if let Some((_, agent)) = idle.iter().rposition(|(own, _)| own == self).and_then(|at| idle.remove(at))
        {
            return agent;
        }
        idle.retain(|(own, _)| own.process == self.process);
        drop(idle);
        let config = Agent::config_builder()
            .tls_config(TLS.clone())
            .proxy(Proxy::try_from_env().filter(|_| !is_this_machine(&self.host)))
            .user_agent(concat!("slidegate/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(if self.redirects == Redirects::Follow { 10 } else { 0 })
            .input_buffer_size(64 << 10)
            .output_buffer_size(32 << 10);
        let connector = ().chain(ConnectProxyConnector::default()).chain(SocketConnector).chain(SharedTls);
        Agent::with_parts(config.build(), connector, NoLookup)
    }

    fn put_back(self, agent: Agent) {
        let most = crate::max_open_files();
        let mut idle = IDLE.lock();
        idle.push_back((self, agent));
        if idle.len() > most {
            idle.pop_front();
        }
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn refusal(response: &mut Response<Body>) -> Failure {
    let one_word = |text: &str| {
        let is_word =
            text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_word.then(|| text.to_owned())
    };
    let page = response.body_mut().with_config().limit(16 << 10).read_to_string().unwrap_or_default();
    let code = page.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).and_then(one_word);
    let region = header(response.headers(), "x-amz-bucket-region").and_then(one_word);
    Failure::Refused { status: response.status(), code, region }
}

/// Gives a reply whose status is a success to `receive`.
pub(super) fn send<T>(
    request: Request<impl AsSendBody>,
    redirects: Redirects,
    receive: impl FnOnce(&mut Response<Body>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let purpose = Purpose::of(request.uri(), redirects);
    let agent = purpose.take_agent();
    let mut response = agent.run(request)?;
    let received =
        if response.status().is_success() { receive(&mut response) } else { Err(refusal(&mut response)) };
    drop(response);
    purpose.put_back(agent);
    received
}
