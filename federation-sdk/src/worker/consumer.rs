//! Consumes the queue for one slot, on whichever session the reconnector has at the moment.

use std::{future::pending, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::reconnector::SessionLink;
use crate::{
    amqp::{Delivery, Subscription},
    error::{Error, ErrorKind},
    observe::{Event, Observer},
};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Consumer {
    links: watch::Receiver<Option<SessionLink>>,
    /// The current session, or `None` once this consumer has reported it broken.
    link: Option<SessionLink>,
    subscription: Option<Subscription>,
    /// When the last subscription began.
    subscribed_at: Instant,
    observer: Observer,
    sessions: u64,
}

impl Consumer {
    pub(super) fn new(links: watch::Receiver<Option<SessionLink>>, observer: Observer) -> Self {
        Self {
            links,
            link: None,
            subscription: None,
            subscribed_at: Instant::now(),
            observer,
            sessions: 0,
        }
    }

    /// How many sessions there have been.
    pub(super) fn sessions(&self) -> u64 {
        self.sessions
    }

    pub(super) fn has_session(&self) -> bool {
        self.link.is_some()
    }

    pub(super) fn subscribed_since(&self) -> Option<Instant> {
        self.subscription.as_ref().map(|_| self.subscribed_at)
    }

    /// Subscribes if there is a session. Call it only with no job in hand.
    pub(super) async fn subscribe(&mut self) {
        if let (Some(link), None) = (&self.link, &self.subscription) {
            match link.session.subscribe().await {
                Ok(subscription) => {
                    (self.subscription, self.subscribed_at) = (Some(subscription), Instant::now())
                }
                Err(error) => self.fail(error),
            }
        }
    }

    /// Unsubscribes, and returns the deliveries that were already on their way.
    pub(super) async fn unsubscribe(&mut self) -> Vec<Delivery> {
        let Some(subscription) = self.subscription.take() else { return Vec::new() };
        let cancelled = timeout(CANCEL_TIMEOUT, subscription.cancel()).await;
        let silent = |_| Err(Error::new(ErrorKind::Timeout, "no answer to a cancel within 5 s"));
        match cancelled.unwrap_or_else(silent) {
            Ok(late) => late,
            Err(error) => {
                self.observer.emit(Event::CancelFailed { error: error.to_string() });
                self.fail(error);
                Vec::new()
            }
        }
    }

    /// The next job, or `None` when the session has changed. Safe to drop.
    pub(super) async fn next(&mut self) -> Option<Delivery> {
        let delivered = async {
            match &mut self.subscription {
                Some(subscription) => subscription.next().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            Ok(()) = self.links.changed() => {
                self.subscription = None;
                self.link = self.links.borrow_and_update().clone();
                self.sessions += u64::from(self.link.is_some());
                None
            }
            delivered = delivered => delivered.map_err(|error| self.fail(error)).ok(),
        }
    }

    fn fail(&mut self, error: Error) {
        self.subscription = None;
        if let Some(link) = self.link.take() {
            link.fail(error);
        }
    }
}
