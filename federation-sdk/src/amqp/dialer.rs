//! Opening a connection: TCP, TLS and the AMQP handshake, each with its own errors.

use std::{
    io,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_rs::{Runtime, traits::Reactor};
use federation_core::internal::describe;
use lapin::{
    AsyncTcpStream, ConnectionProperties,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    tcp::{Identity, TLSConfig},
    uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo, SASLMechanism},
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::{
    Connection,
    connection::{broker_error, refusal},
    socket::{FilteredStream, Inbox, Socket, SocketHandle, reactor},
};
use crate::{
    config::{Config, Endpoint, TlsFiles, choose_tls_provider},
    error::{Error, ErrorKind},
    process::identity,
    runtime,
};

/// The time that each node gets, from the first packet to the open vhost.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// Connects to whichever of the configured nodes answers.
pub(crate) struct Dialer {
    config: Config,
    name: String,
    /// The node to try first.
    next: AtomicUsize,
}

impl Dialer {
    /// `purpose` is the last part of the connection's name in the broker's UI.
    pub(crate) fn new(config: &Config, purpose: &str) -> Self {
        let name = format!("{} {purpose}", *identity::PROCESS);
        Self { config: config.clone(), name, next: AtomicUsize::new(0) }
    }

    /// Tries each node once. The node after the last one used comes first,
    /// because a new connection is wanted when that one has failed.
    pub(crate) async fn dial(&self) -> Result<Connection, Error> {
        self.config.check_login()?;
        let endpoints = &self.config.endpoints;
        let mut failures: Vec<Error> = Vec::new();
        for _ in endpoints {
            let endpoint = endpoints[self.next.fetch_add(1, Relaxed) % endpoints.len()].clone();
            let opening = open(endpoint.clone(), self.config.clone(), self.name.clone());
            let opened = runtime::run(async { timeout(CONNECT_TIMEOUT, opening).await }).await;
            let error = match opened {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => Error::new(
                    ErrorKind::Timeout,
                    "no answer within 8 s: check that this is the broker's AMQP port",
                ),
            };
            failures.push(error.context(format_args!("cannot connect to {endpoint}")));
        }
        // The first failure gives the kind and the source.
        let mut failures = failures.into_iter();
        let first = failures.next().unwrap_or_else(|| Error::config("AMQP_URL names no node"));
        Err(first.with_hints(failures).with_hints(&self.config.url_hints))
    }
}

async fn open(endpoint: Endpoint, config: Config, name: String) -> Result<Connection, Error> {
    let host = endpoint.host.trim_matches(['[', ']']).to_owned();
    let tokio = Runtime::new(reactor::tokio());
    let addresses = tokio.to_socket_addrs((host.clone(), endpoint.port));
    let tcp = tokio.tcp_connect(addresses).await.map_err(|error| {
        Error::new(ErrorKind::Unreachable, format!("{error}: check that the broker is running"))
            .caused_by(error)
    })?;
    let descriptor = tcp.get_ref().as_fd().try_clone_to_owned();
    let socket =
        descriptor.and_then(|socket| SocketHandle::new(socket.into(), endpoint.to_string()));
    let socket = socket.map_err(Error::system("keep the socket"))?;

    let mut stream = AsyncTcpStream::Plain(tcp);
    if endpoint.tls {
        stream = start_tls(stream, &host, &config.tls).await?;
    }
    let inbox = Arc::new(Inbox::default());
    let filtered = Mutex::new(Some(FilteredStream::new(stream, inbox.clone())));
    let hand_over = move |_, _| {
        let filtered = filtered.lock().take().map(AsyncTcpStream::Plain);
        std::future::ready(filtered.ok_or(io::Error::from(io::ErrorKind::NotConnected).into()))
    };
    let uri = uri(&endpoint, host, config.heartbeat_sec);
    let properties =
        ConnectionProperties::default().with_connection_name(name.into()).with_client_property(
            identity::PROCESS_ID_PROPERTY.into(),
            identity::PROCESS_ID.to_string().into(),
        );
    match lapin::Connection::connector(uri, reactor::runtime(), hand_over, properties).await {
        Ok(amqp) => Ok(Connection::new(amqp, inbox, socket)),
        // In TLS 1.3 a server judges the client's certificate after the client's handshake ends.
        Err(error) if endpoint.tls && inbox.reads.load(Relaxed) == 0 => {
            Err(tls_error(&error, client_certificate_advice(&config.tls)))
        }
        Err(error) => Err(handshake_error(error, &endpoint)),
    }
}

async fn start_tls(stream: Socket, host: &str, files: &TlsFiles) -> Result<Socket, Error> {
    choose_tls_provider();
    let (authorities, identity) = (files.read_authorities()?, files.read_identity()?);
    let identity = identity.as_deref().map(str::as_bytes);
    let tls = TLSConfig {
        identity: identity.map(|pem| Identity::PKCS8 { pem, key: pem }),
        cert_chain: authorities.as_deref(),
    };
    stream.into_tls(host, tls).await.map_err(|error| {
        let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::AlertReceived(_)) => client_certificate_advice(files),
            Some(rustls::Error::InvalidCertificate(_)) => AUTHORITY_ADVICE,
            _ if identity.is_some() => {
                "check that AMQP_KEY_FILE is the key of AMQP_CERT_FILE, and that this is the \
                 broker's TLS port"
            }
            _ => "check that this is the broker's TLS port",
        };
        tls_error(&error, advice)
    })
}

const AUTHORITY_ADVICE: &str = "for a private certificate authority, set AMQP_CA_FILE";

fn client_certificate_advice(files: &TlsFiles) -> &'static str {
    match files.certificate {
        Some(_) => "check that the broker trusts the certificate in AMQP_CERT_FILE",
        None => "if the broker requires a client certificate, set AMQP_CERT_FILE and AMQP_KEY_FILE",
    }
}

fn tls_error(error: &(impl std::error::Error + 'static), advice: &str) -> Error {
    Error::new(ErrorKind::Tls, format!("TLS failed ({}): {advice}", describe(error)))
}

/// With no password, the login is EXTERNAL: the broker takes the user from the certificate.
fn uri(endpoint: &Endpoint, host: String, heartbeat_sec: u16) -> AMQPUri {
    let password = endpoint.password.as_ref().map(|it| it.expose_secret().to_owned());
    let auth_mechanism = password.is_none().then_some(SASLMechanism::External);
    let userinfo =
        AMQPUserInfo { username: endpoint.user.clone(), password: password.unwrap_or_default() };
    AMQPUri {
        authority: AMQPAuthority { userinfo, host, port: endpoint.port },
        vhost: endpoint.vhost.clone(),
        query: AMQPQueryString { heartbeat: Some(heartbeat_sec), auth_mechanism, ..<_>::default() },
        ..<_>::default()
    }
}

/// The broker's error text names the user and the vhost, so we write our own.
fn handshake_error(error: lapin::Error, endpoint: &Endpoint) -> Error {
    match refusal(&error) {
        Some(AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)) => Error::new(
            ErrorKind::Vhost,
            "the broker refused the vhost: check that it exists and that the user has permissions on it",
        ),
        // A broker that does not offer EXTERNAL closes the socket and gives no reason.
        _ if endpoint.password.is_none() => Error::new(
            ErrorKind::Login,
            "the broker refused the login by certificate: check that it offers EXTERNAL and has \
             the certificate's user, or set RABBITMQ_PASSWORD",
        ),
        Some(AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)) => Error::new(
            ErrorKind::Login,
            "the broker refused the login: check the user, and the password in the URL or RABBITMQ_PASSWORD",
        ),
        _ => broker_error(error),
    }
}
