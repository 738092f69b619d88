mod job;

use std::{fmt, num::NonZeroU32, ops::ControlFlow, pin::pin, sync::Arc, time::Duration};

use federation_core::{Domain, QueueName};
use futures_util::{StreamExt, stream};
pub use job::DeadJob;
use tokio::time::{Instant, sleep_until};

use crate::{
    Config, Error, ErrorKind, PublishError,
    amqp::{Browser, Dialer},
    ledger::{self, Sending},
    publisher::{Message, Origin, Outbox},
    route::Route,
    stamp::Stamp,
};

/// Copies awaiting their confirm: the most that a killed replay can double.
const REPLAY_WINDOW: usize = 64;

type Filter<'a> = Box<dyn FnMut(&DeadJob) -> bool + Send + 'a>;

/// One pass over a domain's dead-letter queue.
///
/// A pass covers the jobs that were there when it was opened, in bounded
/// memory. Whatever it does not replay or purge stays, even if the process is
/// killed. Passes over one queue take turns.
///
/// ```no_run
/// # use federation_sdk::*;
/// # async fn example(config: Config) -> Result<(), Error> {
/// let replayed = DeadLetters::open(&config, &"ocr".parse()?)
///     .await?
///     .with_filter(|job| job.reason() == Reason::Exhausted)
///     .replay(|job, result| println!("{}: {result:?}", job.id()))
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a pass does nothing until it browses, replays or purges"]
pub struct DeadLetters<'a> {
    browser: Browser,
    config: Config,
    filter: Filter<'a>,
    left: usize,
    gap: Duration,
}

impl<'a> DeadLetters<'a> {
    /// Begins a pass. Waits up to 30 s for another to end, then fails as
    /// [`ErrorKind::Busy`].
    pub async fn open(config: &Config, domain: &Domain) -> Result<Self, Error> {
        let connection = Dialer::new(config, &format!("reading {}", domain.dlq())).dial().await?;
        Ok(Self {
            browser: Browser::open(connection, domain).await?,
            config: config.clone(),
            filter: Box::new(|_| true),
            left: usize::MAX,
            gap: Duration::ZERO,
        })
    }

    /// How many jobs the queue holds, without taking a turn. The jobs that a
    /// pass is looking at are not counted.
    pub async fn count(config: &Config, domain: &Domain) -> Result<usize, Error> {
        Browser::count(&Dialer::new(config, "counting").dial().await?, &domain.dlq()).await
    }

    /// How many jobs the pass covers, before any filter.
    pub fn total(&self) -> usize {
        self.browser.total()
    }

    /// Acts only on the jobs for which `filter` is true. A second filter sees
    /// only the jobs that passed the first.
    pub fn with_filter(self, mut filter: impl FnMut(&DeadJob) -> bool + Send + 'a) -> Self {
        let mut earlier = self.filter;
        Self { filter: Box::new(move |job| earlier(job) && filter(job)), ..self }
    }

    /// Ends the pass once the filter has taken `limit` jobs.
    pub fn with_limit(self, limit: usize) -> Self {
        Self { left: limit, ..self }
    }

    /// Replays at most this many jobs a second.
    pub fn with_rate(self, per_second: NonZeroU32) -> Self {
        Self { gap: Duration::from_secs(1) / per_second.get(), ..self }
    }

    async fn next_jobs(&mut self) -> Result<Option<Vec<DeadJob>>, Error> {
        let chunk = if self.left == 0 { Vec::new() } else { self.browser.next_chunk().await? };
        if chunk.is_empty() {
            return Ok(None);
        }
        let jobs = chunk.into_iter().map(DeadJob::new).filter(&mut self.filter);
        let jobs: Vec<_> = jobs.take(self.left).collect();
        self.left -= jobs.len();
        Ok(Some(jobs))
    }

    /// Shows each job to `visit`, until it breaks. Changes nothing.
    pub async fn browse(
        mut self,
        mut visit: impl FnMut(&DeadJob) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        while let Some(jobs) = self.next_jobs().await?
            && jobs.iter().try_for_each(&mut visit).is_continue()
        {}
        self.browser.finish(0).await
    }

    /// Deletes jobs for good, and returns how many.
    pub async fn purge(mut self) -> Result<usize, Error> {
        let mut purged = 0;
        while let Some(jobs) = self.next_jobs().await? {
            for job in jobs {
                job.delivery.ack().await?;
                purged += 1;
            }
        }
        self.browser.finish(purged).await.map(|()| purged)
    }

    /// Sends jobs back to the queue where each failed, with fresh attempts, and
    /// returns how many went. `report` sees each result. A job whose queue is
    /// unknown, missing or full stays; a broker that stops confirming ends the pass.
    pub async fn replay(
        mut self,
        mut report: impl FnMut(&DeadJob, Result<(), PublishError>),
    ) -> Result<usize, Error> {
        let outbox = &Arc::new(Outbox::new(&self.config));
        let store = ledger::open(&self.config, outbox)?;
        let (mut replayed, mut due) = (0, Instant::now());
        while let Some(jobs) = self.next_jobs().await? {
            due = due.max(Instant::now());
            let (gap, began, mut revived) = (self.gap, Instant::now(), Vec::new());
            let timed: Vec<_> =
                (0..).zip(jobs).map(|(n, job)| send_back(job, due + gap * n, outbox)).collect();
            due += gap * timed.len() as u32;
            let mut results = pin!(stream::iter(timed).buffer_unordered(REPLAY_WINDOW));
            while let Some((job, result)) = results.next().await {
                match &result {
                    Ok(()) => {
                        job.delivery.ack().await?;
                        replayed += 1;
                        let envelope = store.as_ref().and_then(|_| job.envelope());
                        revived.extend(envelope.and_then(|it| Sending::of(&it, &job.stamp)));
                    }
                    Err(
                        error @ (PublishError::NotSent { .. } | PublishError::Unconfirmed { .. }),
                    ) => {
                        let text = format!(
                            "the replay stopped after {replayed} jobs, and the rest stay: {error}"
                        );
                        return Err(Error::new(ErrorKind::Broker, text));
                    }
                    Err(_) => {}
                }
                report(&job, result);
            }
            if !revived.is_empty()
                && let Some(store) = &store
                && let Err(error) = store.replayed(revived, began).await
            {
                tracing::warn!(%error, "replayed batch jobs count as dead until a worker takes them");
            }
        }
        outbox.close().await;
        self.browser.finish(replayed).await.map(|()| replayed)
    }
}

async fn send_back(
    job: DeadJob,
    due: Instant,
    outbox: &Outbox,
) -> (DeadJob, Result<(), PublishError>) {
    let sent = async {
        let unknown = || PublishError::Invalid { cause: "it does not say where it failed".into() };
        let queue: QueueName = job.queue().ok_or_else(unknown)?.parse()?;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        // The epoch stays, so that the ledger can tell this copy from a later sending.
        let Stamp { epoch, trace, .. } = job.stamp.clone();
        let fresh = Stamp { epoch, trace, ..Stamp::default() };
        let message = Message {
            id: job.id(),
            route: Route::Work(queue),
            body: job.body(),
            properties: job.delivery.copy_properties(&fresh),
            origin: Origin::Producer,
        };
        outbox.send(&message).await
    };
    let sent = sent.await;
    (job, sent)
}

impl fmt::Debug for DeadLetters<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").field("total", &self.total()).finish_non_exhaustive()
    }
}
