//! The publishing connection: opened on first use, and again whenever it is lost.

use std::{sync::Arc, time::Duration};

#[cfg(feature = "postgres")]
use federation_core::QueueName;
use federation_core::{JobId, internal::Backoff};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::PublishError;
#[cfg(feature = "postgres")]
use crate::amqp::Depth;
use crate::{
    amqp::{BLOCKED, Confirm, Dialer, Properties, Route, Sender},
    config::Config,
    error::{Error, ErrorKind},
};

const POLL: Duration = Duration::from_millis(50);

/// One publish.
pub(crate) struct Message<'a> {
    pub id: JobId,
    pub route: Route,
    pub body: &'a [u8],
    pub properties: Properties,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A new job or a replayed one, whose publisher is waiting for the result.
    Producer,
    /// A worker's copy of the job that it holds. Once it is sent, the publish waits for any broker
    /// alarm to clear: the copy arrives then, so sending another would duplicate it.
    Worker,
}

pub(crate) struct PublishConnection {
    dialer: Dialer,
    timeout: Duration,
    sender: Mutex<Option<Arc<Sender>>>,
    /// Held by the one publish that reconnects.
    redial: tokio::sync::Mutex<Redial>,
    last_error: Mutex<Option<Error>>,
}

struct Redial {
    failures: u32,
    not_before: Instant,
}

impl PublishConnection {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            dialer: Dialer::new(config, "publishing"),
            timeout: config.publish_timeout,
            sender: Mutex::default(),
            redial: Redial { failures: 0, not_before: Instant::now() }.into(),
            last_error: Mutex::default(),
        }
    }

    /// Tries to connect only once, so that a first connect fails fast.
    pub(crate) async fn connect(&self) -> Result<Arc<Sender>, Error> {
        let dialed = self.dialer.dial().await;
        *self.last_error.lock() = dialed.as_ref().err().cloned();
        let sender = Arc::new(Sender::new(dialed?));
        *self.sender.lock() = Some(sender.clone());
        Ok(sender)
    }

    fn current(&self) -> Option<Arc<Sender>> {
        self.sender.lock().clone().filter(|sender| sender.connection.is_open())
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.current().is_some_and(|sender| sender.connection.is_blocked())
    }

    /// As [`connect`](Self::connect), unless there is a connection.
    #[cfg(feature = "postgres")]
    pub(crate) async fn connect_if_needed(&self) -> Result<(), Error> {
        if self.current().is_none() { self.connect().await.map(drop) } else { Ok(()) }
    }

    /// Waits for a connection that can take a publish, and asks it.
    #[cfg(feature = "postgres")]
    pub(crate) async fn has_queue(&self, queue: &QueueName) -> Result<bool, Error> {
        let attempt = Mutex::new(Attempt::default());
        let asking = async { self.usable_for(&attempt).await.has_queue(queue).await };
        timeout(self.timeout, asking).await.map_err(|_| self.give_up(&attempt))?
    }

    /// Fails unless the queue exists, for a job that will be sent only later.
    #[cfg(feature = "postgres")]
    pub(crate) async fn expect_queue(&self, queue: &QueueName) -> Result<(), Error> {
        match self.has_queue(queue).await? {
            true => Ok(()),
            false => Err(PublishError::Unroutable { queue: queue.to_string() }.into_error()),
        }
    }

    /// Counts a queue. It is `Unknown` if the broker is away, blocked or slow.
    #[cfg(feature = "postgres")]
    pub(crate) async fn depth(&self, queue: &QueueName) -> Result<Depth, Error> {
        let counting = async { self.usable().await.connection.depth(queue.as_str()).await };
        timeout(Duration::from_secs(3), counting).await.unwrap_or(Ok(Depth::Unknown))
    }

    /// Waits for a connection that can take a publish.
    pub(crate) async fn usable(&self) -> Arc<Sender> {
        loop {
            match self.current() {
                // lapin would queue the message and send it long after its deadline.
                Some(sender) if sender.connection.is_blocked() => sleep(POLL).await,
                Some(sender) => return sender,
                // Rare paths are boxed, because every publish in flight carries this future.
                None => Box::pin(self.reconnect()).await,
            }
        }
    }

    /// As [`usable`](Self::usable), and notes the connection in `attempt`.
    async fn usable_for(&self, attempt: &Mutex<Attempt>) -> Arc<Sender> {
        let sender = self.usable().await;
        attempt.lock().on = Some((sender.clone(), sender.connection.reads()));
        sender
    }

    /// Returns the error for an attempt that missed its deadline. Its connection is not
    /// used again, unless a broker alarm caused the delay.
    fn give_up(&self, attempt: &Mutex<Attempt>) -> Error {
        let timed_out = |text: String| Error::new(ErrorKind::Timeout, text);
        match attempt.lock().on.take() {
            _ if self.is_blocked() => timed_out(BLOCKED.to_owned()),
            Some((sender, reads)) if sender.connection.is_open() => {
                self.sender.lock().take_if(|current| Arc::ptr_eq(current, &sender));
                if sender.connection.reads() == reads {
                    return sender.connection.give_up(self.timeout);
                }
                // The connection closes only after its other publishes end, since they
                // may still be confirmed.
                let host = sender.connection.host();
                timed_out(format!("the broker at {host} did not answer within {:?}", self.timeout))
            }
            _ => {
                self.last_error.lock().clone().unwrap_or_else(|| {
                    timed_out(format!("no connection within {:?}", self.timeout))
                })
            }
        }
    }

    async fn reconnect(&self) {
        let mut redial = self.redial.lock().await;
        if self.current().is_some() {
            return;
        }
        sleep_until(redial.not_before).await;
        if let Err(error) = self.connect().await {
            redial.failures = redial.failures.saturating_add(1);
            let wait = Backoff::RECOVERY.after(redial.failures);
            tracing::warn!(%error, ?wait, "cannot reach the broker to publish");
            redial.not_before = Instant::now() + wait;
        } else {
            redial.failures = 0;
        }
    }

    /// As [`send`](Self::send), but if the queue is full, the job goes to a wait queue,
    /// which keeps it until there is room.
    pub(crate) async fn send_or_defer(&self, mut message: Message<'_>) -> Result<(), PublishError> {
        match (self.send(&message).await, &message.route) {
            (Err(PublishError::Rejected { .. }), Route::Work(queue)) => {
                message.route = Route::after(Duration::ZERO, queue);
                self.send(&message).await
            }
            (sent, _) => sent,
        }
    }

    /// Returns once the broker has stored the message, or by the deadline.
    pub(crate) async fn send(&self, message: &Message<'_>) -> Result<(), PublishError> {
        let sent = self.send_in_time(message).await;
        #[cfg(feature = "prometheus")]
        crate::observe::metrics::published(
            || message.route.destination(),
            match sent {
                Ok(()) => "confirmed",
                Err(PublishError::Unroutable { .. }) => "unroutable",
                Err(PublishError::Rejected { .. }) => "rejected",
                Err(PublishError::Unconfirmed { .. }) => "unconfirmed",
                Err(_) => "not_sent",
            },
        );
        sent
    }

    async fn send_in_time(&self, message: &Message<'_>) -> Result<(), PublishError> {
        let attempt = Mutex::new(Attempt::default());
        let mut sending = std::pin::pin!(self.try_send(message, &attempt));
        loop {
            if let Ok(result) = timeout(self.timeout, &mut sending).await {
                return result;
            }
            let sent = attempt.lock().sent;
            if sent && message.origin == Origin::Worker && self.is_blocked() {
                tracing::warn!(id = %message.id, "{BLOCKED}: holding the job until it clears");
                continue;
            }
            let cause = self.give_up(&attempt);
            return Err(if sent {
                PublishError::unconfirmed(message.id, cause)
            } else {
                PublishError::not_sent(cause)
            });
        }
    }

    async fn try_send(
        &self,
        message: &Message<'_>,
        attempt: &Mutex<Attempt>,
    ) -> Result<(), PublishError> {
        let Message { id, route, body, properties, origin } = message;
        loop {
            let sender = self.usable_for(attempt).await;
            let prepared = async {
                // A wait queue would confirm a job for a missing queue and keep it for ever.
                if let (Route::Wait(queue, _), Origin::Producer) = (route, origin)
                    && !Box::pin(sender.has_queue(queue)).await?
                {
                    return Ok(Err(PublishError::Unroutable { queue: queue.to_string() }));
                }
                sender.ready(route.exchange_role()).await.map(Ok)
            }
            .await;
            let channel = match prepared {
                Ok(channel) => channel?,
                Err(error) => {
                    *self.last_error.lock() = Some(error);
                    attempt.lock().on = None;
                    sleep(5 * POLL).await;
                    continue;
                }
            };
            attempt.lock().sent = true;
            return match channel.publish(route, body, properties).await {
                Ok(Confirm::Stored) => Ok(()),
                Ok(Confirm::Unroutable) => {
                    Err(PublishError::Unroutable { queue: route.destination() })
                }
                Ok(Confirm::Refused) => Err(PublishError::Rejected { queue: route.destination() }),
                Err(error) => Err(PublishError::unconfirmed(*id, error)),
            };
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(sender) = self.current() {
            sender.connection.close().await;
        }
    }
}

/// How far a publish got, for the error at its deadline.
#[derive(Default)]
struct Attempt {
    sent: bool,
    /// The connection in use, and its count of reads when this attempt began to use it.
    on: Option<(Arc<Sender>, u64)>,
}
