//! Opening a connection, and the requests that every kind of client makes.

use std::{
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::{
        Arc, Mutex, Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_rs::{Runtime, traits::Reactor};
use federation_core::internal::describe;
use lapin::{
    AsyncTcpStream, Channel, ConnectionProperties,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    tcp::TLSConfig,
    uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo},
};
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::{reactor, tap::Tap, wire::Wire};
use crate::{
    Config, Error, ErrorKind,
    config::Endpoint,
    identity,
    runtime::{self, Task, lock},
};

/// For each node, from the first packet to the open vhost.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const REPLY_SUCCESS: u16 = 200;

/// Connects to whichever of the configured nodes answers.
pub(crate) struct Dialer {
    config: Config,
    name: String,
    /// The node to try first.
    next: AtomicUsize,
}

impl Dialer {
    /// `purpose` ends the connection's name in the broker's UI.
    pub(crate) fn new(config: &Config, purpose: &str) -> Self {
        let name = format!("{} {purpose}", *identity::PROCESS);
        Self { config: config.clone(), name, next: AtomicUsize::new(0) }
    }

    /// Tries each node once. The node after the last one used comes first,
    /// because a new connection is wanted when that one has failed.
    pub(crate) async fn dial(&self) -> Result<Connection, Error> {
        let endpoints = &self.config.endpoints;
        let mut failures: Vec<Error> = Vec::new();
        for _ in endpoints {
            let endpoint = endpoints[self.next.fetch_add(1, Relaxed) % endpoints.len()].clone();
            let opening = open(endpoint.clone(), self.config.clone(), self.name.clone());
            let opened =
                Task::spawn(async { timeout(CONNECT_TIMEOUT, opening).await }).join().await;
            let error = match opened {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => Error::new(
                    ErrorKind::Timeout,
                    "no answer within 8 s: check that this is the broker's AMQP port",
                ),
            };
            failures
                .push(Error::new(error.kind(), format!("cannot connect to {endpoint}: {error}")));
        }
        let kind = failures.first().map_or(ErrorKind::Config, Error::kind);
        Err(Error::new(kind, failures.iter().map(Error::to_string).collect::<Vec<_>>().join("; ")))
    }
}

async fn open(endpoint: Endpoint, config: Config, name: String) -> Result<Connection, Error> {
    let host = endpoint.host.trim_matches(['[', ']']).to_owned();
    let tokio = Runtime::new(reactor::tokio());
    let addresses = tokio.to_socket_addrs((host.clone(), endpoint.port));
    let tcp = tokio.tcp_connect(addresses).await.map_err(|error| {
        Error::new(ErrorKind::Unreachable, format!("{error}: check that the broker is running"))
    })?;
    let socket = tcp.get_ref().as_fd().try_clone_to_owned();
    let line = Line(socket.map_err(Error::system("keep the socket"))?.into());

    let mut stream = AsyncTcpStream::Plain(tcp);
    if endpoint.tls {
        crate::tls::choose_tls_provider();
        let extra = config.ca_file.as_ref().map(std::fs::read_to_string).transpose();
        let extra =
            extra.map_err(|error| Error::config(format!("cannot read AMQP_CA_FILE: {error}")))?;
        let tls = TLSConfig { identity: None, cert_chain: extra.as_deref() };
        stream = stream.into_tls(&host, tls).await.map_err(|error| {
            let advice = "for a private certificate authority, set AMQP_CA_FILE";
            Error::new(ErrorKind::Tls, format!("TLS failed ({}): {advice}", describe(&error)))
        })?;
    }

    let userinfo = AMQPUserInfo {
        username: endpoint.user.clone(),
        password: endpoint.password.expose_secret().to_owned(),
    };
    let uri = AMQPUri {
        authority: AMQPAuthority { userinfo, host, port: endpoint.port },
        vhost: endpoint.vhost.clone(),
        query: AMQPQueryString { heartbeat: Some(config.heartbeat_sec), ..<_>::default() },
        ..<_>::default()
    };
    let tap = Arc::new(Tap::default());
    let wire = Mutex::new(Some(Wire::new(stream, tap.clone())));
    let hand_over = move |_, _| {
        let wire = lock(&wire).take().map(AsyncTcpStream::Plain);
        std::future::ready(
            wire.ok_or(std::io::Error::from(std::io::ErrorKind::NotConnected).into()),
        )
    };
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let amqp = lapin::Connection::connector(uri, reactor::runtime(), hand_over, properties)
        .await
        .map_err(handshake_error)?;

    warn_of_short_heartbeat(amqp.configuration().heartbeat());
    Ok(Connection(Arc::new(Open { amqp, tap, line, host: endpoint.to_string() })))
}

fn warn_of_short_heartbeat(granted: u16) {
    static WARNED: Once = Once::new();
    if granted < crate::config::HEARTBEAT_SEC {
        WARNED.call_once(|| {
            tracing::warn!(
                granted,
                "the broker shortened the heartbeat: set `heartbeat = 600` in rabbitmq.conf"
            );
        });
    }
}

/// In our own words: the broker's name the user and the vhost.
fn handshake_error(error: lapin::Error) -> Error {
    match refusal(&error) {
        Some(AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)) => Error::new(
            ErrorKind::Login,
            "the broker refused the login: check the user, and the password in the URL or RABBITMQ_PASSWORD",
        ),
        Some(AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)) => Error::new(
            ErrorKind::Vhost,
            "the broker refused the vhost: check that it exists and that the user has permissions on it",
        ),
        _ => broker_error(error),
    }
}

pub(super) fn refusal(error: &lapin::Error) -> Option<&AMQPErrorKind> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => Some(error.kind()),
        _ => None,
    }
}

pub(super) fn broker_error(error: lapin::Error) -> Error {
    let text = match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => error.get_message().to_string(),
        _ => describe(&error),
    };
    match refusal(&error) {
        Some(AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND)) => Error::new(ErrorKind::Topology, text),
        _ if text.contains("delivery acknowledgement") => Error::new(
            ErrorKind::Broker,
            format!(
                "a job outlasted the broker's consumer_timeout: raise it in rabbitmq.conf ({text})"
            ),
        ),
        _ => Error::new(ErrorKind::Broker, text),
    }
}

/// A request to the broker, under a deadline.
pub(super) async fn request<T>(reply: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
    let silent = |_| Error::new(ErrorKind::Timeout, "the broker did not answer within 30 s");
    timeout(REQUEST_TIMEOUT, reply).await.map_err(silent)?.map_err(broker_error)
}

/// Asks about a queue without declaring it. A missing one closes the channel.
pub(super) async fn look_up(channel: &Channel, queue: &str) -> Result<Option<lapin::Queue>, Error> {
    let passive = QueueDeclareOptions { passive: true, ..<_>::default() };
    let Ok(name) = lapin::types::ShortString::try_new(queue) else { return Ok(None) };
    match request(channel.queue_declare(name, passive, <_>::default())).await {
        Err(error) if error.kind() == ErrorKind::Topology => Ok(None),
        found => found.map(Some),
    }
}

/// The socket under lapin. Shutting it ends lapin's thread in any state, even
/// while a blocked or silent broker would never answer a close.
struct Line(TcpStream);

impl Line {
    fn sever(&self) {
        // It fails only if the socket is closed already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.sever();
    }
}

struct Open {
    amqp: lapin::Connection,
    tap: Arc<Tap>,
    line: Line,
    host: String,
}

impl Open {
    async fn close(&self) {
        let _ = timeout(CLOSE_TIMEOUT, self.amqp.close(REPLY_SUCCESS, "".into())).await;
        self.line.sever();
    }
}

/// An open connection. Dropping it closes it in the background.
pub(crate) struct Connection(Arc<Open>);

impl Connection {
    pub(super) fn amqp(&self) -> &lapin::Connection {
        &self.0.amqp
    }

    pub(super) fn tap(&self) -> &Tap {
        &self.0.tap
    }

    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        request(self.0.amqp.create_channel()).await
    }

    /// Host and port.
    pub(crate) fn host(&self) -> &str {
        &self.0.host
    }

    /// Grows whenever bytes arrive.
    pub(crate) fn reads(&self) -> u64 {
        self.0.tap.reads.load(Relaxed)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.amqp.status().connected()
    }

    /// Whether a memory or disk alarm has stopped this connection.
    pub(crate) fn is_blocked(&self) -> bool {
        self.is_open() && self.0.amqp.status().blocked()
    }

    /// A queue's ready messages and consumers, or `None` if it does not exist.
    pub(crate) async fn count(&self, queue: &str) -> Result<Option<(u32, u32)>, Error> {
        let found = look_up(&self.channel().await?, queue).await?;
        Ok(found.map(|queue| (queue.message_count(), queue.consumer_count())))
    }

    pub(crate) fn sever(&self) {
        self.0.line.sever();
    }

    /// Lets what was sent arrive, then closes. Takes at most 2 s.
    pub(crate) async fn close(&self) {
        self.0.close().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let open = self.0.clone();
        runtime::handle().spawn(async move { open.close().await });
    }
}
