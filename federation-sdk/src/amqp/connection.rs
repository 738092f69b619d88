//! An open connection, and the deadline that every request on it has.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use federation_core::internal::describe;
use lapin::{
    Channel,
    protocol::{AMQPErrorKind, AMQPSoftError},
};
use tokio::time::timeout;

use super::{
    round_trip::RoundTrip,
    socket::{Inbox, SocketHandle},
};
use crate::{
    error::{Error, ErrorKind},
    runtime,
};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const REPLY_SUCCESS: u16 = 200;
pub(crate) const BLOCKED: &str = "the broker is blocked by a memory or disk alarm";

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
                "a job outlasted the broker's consumer_timeout: raise it in rabbitmq.conf, or from \
                 RabbitMQ 3.12 on run `fedctl topology apply --file definitions.json` ({text})"
            ),
        ),
        _ => Error::new(ErrorKind::Broker, text),
    }
}

/// The state that a connection shares with its subscriptions and deliveries.
pub(super) struct Shared {
    amqp: lapin::Connection,
    inbox: Arc<Inbox>,
    socket: SocketHandle,
    round_trip: RoundTrip,
    /// The error for which we closed the socket. Later failures report it as their cause.
    missed_deadline: OnceLock<Error>,
}

impl Shared {
    /// Waits for the broker's reply. A connection that misses the deadline is closed.
    pub(super) async fn request<T>(
        &self,
        reply: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        match timeout(REQUEST_TIMEOUT, reply).await {
            Ok(reply) => reply.map_err(|error| self.true_cause(broker_error(error))),
            // A blocked connection stays open, because its publishes are confirmed when
            // the alarm clears.
            Err(_) if self.is_blocked() => Err(Error::new(ErrorKind::Timeout, BLOCKED)),
            Err(_) => Err(self.give_up(REQUEST_TIMEOUT)),
        }
    }

    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        self.round_trip.measure(self.request(self.amqp.create_channel())).await
    }

    fn give_up(&self, waited: Duration) -> Error {
        let text = format!("the broker at {} did not answer within {waited:?}", self.socket.host);
        self.abandon(Error::new(ErrorKind::Timeout, text))
    }

    /// Closes the socket, and returns the first `cause` that it was closed for.
    pub(super) fn abandon(&self, cause: Error) -> Error {
        let error = self.missed_deadline.get_or_init(|| cause);
        self.socket.shut_down();
        error.clone()
    }

    pub(super) fn true_cause(&self, error: Error) -> Error {
        self.missed_deadline.get().cloned().unwrap_or(error)
    }

    fn is_open(&self) -> bool {
        self.missed_deadline.get().is_none() && self.amqp.status().connected()
    }

    fn is_blocked(&self) -> bool {
        self.is_open() && self.amqp.status().blocked()
    }

    async fn close(&self) {
        let _ = timeout(CLOSE_TIMEOUT, self.amqp.close(REPLY_SUCCESS, "".into())).await;
        self.socket.shut_down();
    }
}

/// An open connection. Dropping it closes it in the background.
pub(crate) struct Connection(Arc<Shared>);

impl Connection {
    pub(super) fn new(amqp: lapin::Connection, inbox: Arc<Inbox>, socket: SocketHandle) -> Self {
        let (round_trip, missed_deadline) = <_>::default();
        Self(Arc::new(Shared { amqp, inbox, socket, round_trip, missed_deadline }))
    }

    pub(super) fn amqp(&self) -> &lapin::Connection {
        &self.0.amqp
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }

    pub(super) fn round_trip(&self) -> &RoundTrip {
        &self.0.round_trip
    }

    /// See [`Shared::request`].
    pub(super) async fn request<T>(
        &self,
        reply: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        self.0.request(reply).await
    }

    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        self.0.channel().await
    }

    /// The most channels that the broker allows on it.
    pub(crate) fn channel_max(&self) -> u16 {
        self.0.amqp.configuration().channel_max()
    }

    /// The broker's host and port.
    pub(crate) fn host(&self) -> &str {
        &self.0.socket.host
    }

    /// A counter that grows whenever bytes arrive, which tells a slow transfer from silence.
    pub(crate) fn reads(&self) -> u64 {
        self.0.inbox.reads.load(Relaxed)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_open()
    }

    /// Whether a memory or disk alarm has stopped this connection.
    pub(crate) fn is_blocked(&self) -> bool {
        self.0.is_blocked()
    }

    /// Closes the socket of a broker that has not answered for `waited`, and returns that error.
    pub(crate) fn give_up(&self, waited: Duration) -> Error {
        self.0.give_up(waited)
    }

    /// Closes the connection gracefully, so that what was sent arrives. It takes at most 2 s.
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
