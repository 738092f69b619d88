//! Publishes a file's records, and reports which are confirmed even if it fails or is interrupted.

use std::{cell::RefCell, collections::BTreeSet, future::ready, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use federation_sdk::{
    Config, Envelope, Priority, PublishError, Publisher,
    internal::{Outgoing, Republisher, Restarted, WINDOW, WINDOW_BYTES},
};
use futures_util::{StreamExt, stream};

use super::ranges::Ranges;
use crate::input::{Record, Spool};

/// How often one job tries a full queue again.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// How each job is sent.
#[derive(Clone, Copy)]
pub struct Sending {
    pub delay: Duration,
    pub priority: Priority,
}

pub enum PublishProgress<'a> {
    /// One more record has its result.
    Advanced,
    /// This queue has refused a job, which waits for room.
    Full(&'a str),
    HasRoom,
    /// The ledger has this job, and does not run it again, for this reason.
    Needless(federation_sdk::JobId, &'a str),
}

/// The result of publishing a file. Records are given by their numbers, counted from 1.
pub struct Published {
    /// The records that the broker confirmed, and those that were skipped.
    pub confirmed: Ranges,
    /// The records that were sent but not confirmed. They may have arrived.
    pub unconfirmed: Ranges,
    /// Why it stopped sending.
    pub error: Option<anyhow::Error>,
}

/// Publishes the records that are not in `skip`. When `interrupted` first resolves, it
/// sends no more and waits for the open confirms. The second time it returns at once.
pub async fn publish(
    config: &Config,
    spool: Spool,
    skip: &Ranges,
    sending: Sending,
    interrupted: impl AsyncFnMut(),
    progress: impl Fn(PublishProgress<'_>),
) -> Result<Published> {
    let publisher = Publisher::connect(config).await?;
    let (ledger, error, probing) = (Republisher::new(config)?, RefCell::default(), <_>::default());
    let sender = Sender { publisher, ledger, progress, error, probing };
    let published = sender.send(spool, skip, sending, interrupted).await;
    sender.ledger.close().await;
    Ok(published)
}

struct Sender<P> {
    publisher: Publisher,
    ledger: Republisher,
    progress: P,
    /// Once this is set, no further job is sent.
    error: RefCell<Option<anyhow::Error>>,
    /// Held by the one job that tries a full queue again. The others wait behind it.
    probing: tokio::sync::Mutex<()>,
}

impl<P: Fn(PublishProgress<'_>)> Sender<P> {
    fn stop(&self, error: anyhow::Error) {
        self.error.borrow_mut().get_or_insert(error);
    }

    fn is_sending(&self) -> bool {
        self.error.borrow().is_none()
    }

    async fn send(
        &self,
        spool: Spool,
        skip: &Ranges,
        Sending { delay, priority }: Sending,
        mut interrupted: impl AsyncFnMut(),
    ) -> Published {
        let window = (WINDOW_BYTES / spool.largest.max(1)).clamp(1, WINDOW);
        let open = RefCell::new(BTreeSet::new());
        let records = (1..).zip(spool.records()).filter(|(number, _)| !skip.contains(*number));
        let sends = stream::iter(records).take_while(|_| ready(self.is_sending())).map(
            |(number, record)| {
                open.borrow_mut().insert(number);
                let send = async move {
                    let record = record?;
                    if let Record::Envelope { queue, body } = &record
                        && self.is_taken_by_ledger(queue, body, delay).await?
                    {
                        return Ok(());
                    }
                    self.send_one(&record.outgoing(delay)?.with_priority(priority)).await
                };
                async move { (number, send.await) }
            },
        );
        let mut results = pin!(sends.buffer_unordered(window));
        let mut confirmed = skip.clone();
        loop {
            tokio::select! {
                result = results.next() => {
                    let Some((number, result)) = result else { break };
                    let error = result.as_ref().err().and_then(anyhow::Error::downcast_ref);
                    if !matches!(error, Some(PublishError::Unconfirmed { .. })) {
                        open.borrow_mut().remove(&number);
                    }
                    match result {
                        Ok(()) => confirmed.add(number),
                        Err(error) => self.stop(error.context(format!("record {number}"))),
                    }
                    (self.progress)(PublishProgress::Advanced);
                }
                () = interrupted() => match self.is_sending() {
                    true => self.stop(anyhow!("interrupted")),
                    false => break,
                },
            }
        }
        let mut unconfirmed = Ranges::default();
        open.borrow().iter().for_each(|number| unconfirmed.add(*number));
        Published { confirmed, unconfirmed, error: self.error.borrow_mut().take() }
    }

    /// A job of the ledger runs again through its row, and is not published.
    async fn is_taken_by_ledger(&self, queue: &str, body: &str, delay: Duration) -> Result<bool> {
        let envelope = Envelope::decode(body.as_bytes())?;
        let answer = self.ledger.offer(&envelope, &queue.parse()?, delay).await?;
        match answer {
            Restarted::Needless(cause) => {
                (self.progress)(PublishProgress::Needless(envelope.id(), cause))
            }
            Restarted::Refused(cause) => {
                anyhow::bail!("job {} cannot run again: {cause}", envelope.id())
            }
            Restarted::Yes | Restarted::Plain => {}
        }
        Ok(answer != Restarted::Plain)
    }

    async fn send_one(&self, job: &Outgoing) -> Result<()> {
        let mut turn = None;
        loop {
            match job.send(&self.publisher).await {
                Err(PublishError::Rejected { queue, .. }) => {
                    (self.progress)(PublishProgress::Full(&queue));
                    match turn {
                        None => turn = Some(self.probing.lock().await),
                        Some(_) => tokio::time::sleep(PROBE_INTERVAL).await,
                    }
                    anyhow::ensure!(self.is_sending(), "queue {queue} is full");
                }
                sent => {
                    if turn.is_some() {
                        (self.progress)(PublishProgress::HasRoom);
                    }
                    return Ok(sent.map(drop)?);
                }
            }
        }
    }
}
