//! Keeps each slot supplied with a channel, on the one connection that all slots share.
//! It never consumes, so a reconnect can neither undo a pause nor bring a slot a second job.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_core::{QueueName, internal::Backoff};
use tokio::{
    sync::{Mutex, mpsc, watch},
    time::Instant,
};

use super::handle::QueueState;
use crate::{
    amqp::{Connection, Dialer, Session},
    config::Config,
    error::Error,
    observe::{ConnectionState, Event, Observer},
};

/// The consuming connection. Whoever finds it closed opens the next one.
pub(super) struct SharedConnection {
    dialer: Dialer,
    silence_probe: Duration,
    current: Mutex<Option<Arc<Connection>>>,
}

impl SharedConnection {
    pub(super) fn new(config: &Config, purpose: &str) -> Self {
        Self {
            dialer: Dialer::new(config, purpose),
            silence_probe: config.silence_probe,
            current: Mutex::default(),
        }
    }

    pub(super) async fn get(&self) -> Result<Arc<Connection>, Error> {
        let mut current = self.current.lock().await;
        let connection = match current.take().filter(|it| it.is_open()) {
            Some(connection) => connection,
            None => self.dialer.dial().await?.into(),
        };
        Ok(current.insert(connection).clone())
    }

    /// Closes it in order, so that the last acks are on their way before the process exits.
    pub(super) async fn close(&self) {
        if let Some(connection) = self.current.lock().await.take() {
            connection.close().await;
        }
    }
}

/// A slot's current session, and a way to report it broken.
#[derive(Clone)]
pub(super) struct SessionLink {
    pub session: Arc<Session>,
    faults: mpsc::Sender<Error>,
}

impl SessionLink {
    pub(super) fn fail(&self, error: Error) {
        // Only the first fault matters.
        let _ = self.faults.try_send(error);
    }
}

/// Reconnects the slots of one queue. The queue counts as connected while any of them is.
pub(super) struct Reconnector {
    connection: Arc<SharedConnection>,
    queue: QueueName,
    state: QueueState,
    observer: Observer,
    /// The connection on which the queue was last seen to exist, and when. The lock
    /// makes one slot retry for all, so that the broker sees one client's backoff.
    checked: Mutex<Option<(Arc<Connection>, Instant)>>,
    connected_slots: AtomicUsize,
}

impl Reconnector {
    pub(super) fn new(
        connection: Arc<SharedConnection>,
        queue: QueueName,
        state: QueueState,
        observer: Observer,
    ) -> Self {
        Self {
            connection,
            queue,
            state,
            observer,
            checked: Mutex::default(),
            connected_slots: 0.into(),
        }
    }

    /// The first connect, which is tried once. Returns a session for each slot.
    pub(super) async fn connect(&self, slots: usize) -> Result<Vec<Session>, Error> {
        let (connection, mut sessions) = (self.check().await?, Vec::new());
        while sessions.len() < slots {
            sessions.push(Session::open(connection.clone(), &self.queue).await?);
        }
        Ok(sessions)
    }

    async fn check(&self) -> Result<Arc<Connection>, Error> {
        let connection = self.connection.get().await?;
        Session::check_topology(&connection, &self.queue).await.map(|()| connection)
    }

    /// Gives one slot `session`, and a new one whenever that is lost. Runs until it is dropped.
    pub(super) async fn supply(
        self: Arc<Self>,
        mut session: Session,
        links: watch::Sender<Option<SessionLink>>,
    ) {
        loop {
            let host = session.connection.host().to_owned();
            self.share_until_lost(session.into(), &links).await;
            session = Box::pin(self.reopen(&host)).await;
        }
    }

    async fn share_until_lost(
        &self,
        session: Arc<Session>,
        links: &watch::Sender<Option<SessionLink>>,
    ) {
        let (faults, mut reported) = mpsc::channel(1);
        links.send_replace(Some(SessionLink { session: session.clone(), faults }));
        self.slot_connected(session.connection.host());
        let error = tokio::select! {
            Some(error) = reported.recv() => error,
            error = session.lost(self.connection.silence_probe) => error,
        };
        links.send_replace(None);
        self.slot_lost(&session, &error);
        session.close().await;
    }

    fn slot_connected(&self, host: &str) {
        if self.connected_slots.fetch_add(1, Relaxed) == 0 {
            let (host, queue) = (host.to_owned(), self.queue.clone());
            self.observer.emit(match self.state.replace(ConnectionState::Connected) {
                ConnectionState::Disconnected => Event::Connected { host, queue },
                _ => Event::Reconnected { host, queue },
            });
        }
    }

    fn slot_lost(&self, session: &Session, error: &Error) {
        let (queue, error) = (self.queue.clone(), error.to_string());
        if self.connected_slots.fetch_sub(1, Relaxed) == 1 {
            self.state.replace(ConnectionState::Reconnecting);
            let host = session.connection.host().to_owned();
            self.observer.emit(Event::ConnectionLost { host, queue, error });
        } else if session.connection.is_open() {
            self.observer.emit(Event::ChannelLost { queue, error });
        }
    }

    async fn reopen(&self, host: &str) -> Session {
        let lost_at = Instant::now();
        let mut checked = self.checked.lock().await;
        if let Some((connection, _)) =
            checked.as_ref().filter(|(it, at)| *at > lost_at && it.is_open())
            && let Ok(session) = Session::open(connection.clone(), &self.queue).await
        {
            return session;
        }
        let (mut tries, mut wait) = (1u32, Backoff::RECOVERY.after(1));
        loop {
            tokio::time::sleep(wait).await;
            let opening = async { Session::open(self.check().await?, &self.queue).await };
            let error = match opening.await {
                Ok(session) => {
                    *checked = Some((session.connection.clone(), Instant::now()));
                    return session;
                }
                Err(error) => error.to_string(),
            };
            tries = tries.saturating_add(1);
            wait = Backoff::RECOVERY.after(tries);
            let (host, queue) = (host.to_owned(), self.queue.clone());
            self.observer.emit(Event::ReconnectFailed { host, queue, error, wait });
        }
    }
}
