//! Keeps a worker connected. It never consumes, so a reconnect can neither
//! undo a pause nor bring a second job while one is running.

use std::sync::Arc;

use federation_core::{QueueName, internal::Backoff};
use tokio::sync::{mpsc, watch};

use super::{WorkerHandle, observer::Observer};
use crate::{
    amqp::{Dialer, Session},
    error::Error,
    observe::{ConnectionState, Event},
};

/// The current session, and a way to report it broken.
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

pub(super) struct Reconnector {
    pub dialer: Dialer,
    pub queue: QueueName,
    pub handle: WorkerHandle,
    pub observer: Observer,
    pub links: watch::Sender<Option<SessionLink>>,
}

impl Reconnector {
    pub(super) async fn connect(&self) -> Result<Session, Error> {
        Session::open(self.dialer.dial().await?, &self.queue).await
    }

    /// Runs until it is dropped.
    pub(super) async fn run(self, mut session: Session) {
        self.observer.emit(Event::Connected { host: session.connection.host().to_owned() });
        loop {
            let host = session.connection.host().to_owned();
            self.share_until_lost(session).await;
            session = self.reconnect(&host).await;
            self.observer.emit(Event::Reconnected { host: session.connection.host().to_owned() });
        }
    }

    async fn share_until_lost(&self, session: Session) {
        let session = Arc::new(session);
        let (faults, mut reported) = mpsc::channel(1);
        self.links.send_replace(Some(SessionLink { session: session.clone(), faults }));
        self.handle.set_state(ConnectionState::Connected);
        let error = tokio::select! {
            Some(error) = reported.recv() => error,
            error = session.lost() => error,
        };
        self.handle.set_state(ConnectionState::Reconnecting);
        self.links.send_replace(None);
        let host = session.connection.host().to_owned();
        self.observer.emit(Event::ConnectionLost { host, error: error.to_string() });
        session.connection.close().await;
    }

    async fn reconnect(&self, host: &str) -> Session {
        let mut tries = 1u32;
        let mut wait = Backoff::RECOVERY.after(tries);
        loop {
            tokio::time::sleep(wait).await;
            let error = match self.connect().await {
                Ok(session) => return session,
                Err(error) => error.to_string(),
            };
            tries = tries.saturating_add(1);
            wait = Backoff::RECOVERY.after(tries);
            self.observer.emit(Event::ReconnectFailed { host: host.to_owned(), error, wait });
        }
    }
}
