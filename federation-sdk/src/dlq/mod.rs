//! Dead-letter queues: one pass browses, replays or purges their jobs. A job's group
//! comes from the shape of its error, which `federation-core` works out.
//!
//! It may use `ledger`, `publish`, `amqp` and `config`.

mod job;
mod resend;

use std::{fmt, future::pending, num::NonZeroU32, ops::ControlFlow, sync::Arc, time::Duration};

use federation_core::{Domain, Envelope};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
pub use job::DeadJob;
use resend::Resender;

use crate::{
    amqp::{Browser, Dialer},
    config::Config,
    error::{Error, ErrorKind},
    ledger,
    publish::{PublishConnection, PublishError},
};

type Filter<'a> = Box<dyn FnMut(&DeadJob) -> bool + Send + 'a>;
type Edit<'a> = Box<dyn Fn(&DeadJob) -> Result<Envelope, String> + Send + 'a>;

/// One pass over a domain's dead-letter queue.
///
/// A pass covers the jobs that were there when it was opened, in bounded
/// memory. Whatever it does not replay or purge stays, even if the process is
/// killed. Passes over one queue take turns. A queue that does not answer is
/// an error, and never passes for an empty one.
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
    edit: Option<Edit<'a>>,
    left: usize,
    gap: Duration,
    stop: Fuse<BoxFuture<'a, ()>>,
}

impl<'a> DeadLetters<'a> {
    /// Begins a pass. Waits up to 30 s for another to end, then fails as
    /// [`ErrorKind::Busy`].
    pub async fn open(config: &Config, domain: &Domain) -> Result<Self, Error> {
        Ok(Self {
            browser: Browser::open(config, domain).await?,
            config: config.clone(),
            filter: Box::new(|_| true),
            edit: None,
            left: usize::MAX,
            gap: Duration::ZERO,
            stop: pending().boxed().fuse(),
        })
    }

    /// Counts the queue's jobs without waiting for another pass to end. The jobs that
    /// such a pass holds are not counted.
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
        if self.left == 0 || self.stop.is_terminated() {
            return Ok(None);
        }
        let chunk = self.browser.next_chunk().await?;
        if chunk.is_empty() || (&mut self.stop).now_or_never().is_some() {
            return Ok(None);
        }
        let jobs = chunk.into_iter().map(DeadJob::new).filter(&mut self.filter);
        let jobs: Vec<_> = jobs.take(self.left).collect();
        self.left -= jobs.len();
        Ok(Some(jobs))
    }

    /// Calls `visit` with each job, until it returns `Break`. It changes nothing.
    pub async fn browse(
        mut self,
        mut visit: impl FnMut(&DeadJob) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        while let Some(jobs) = self.next_jobs().await?
            && jobs.iter().try_for_each(&mut visit).is_continue()
        {}
        self.browser.finish(0).await
    }

    /// Deletes jobs for good, with the steps and checkpoints of the plain ones, and returns how many.
    pub async fn purge(mut self) -> Result<usize, Error> {
        let publishing = crate::publish::PublishConnection::new(&self.config).into();
        let (mut purged, mut store) = (0, crate::ledger::open(&self.config, &publishing)?);
        let purging = async {
            while let Some(jobs) = self.next_jobs().await? {
                let ids: Vec<_> = jobs.iter().map(DeadJob::id).collect();
                for job in jobs {
                    job.delivery.ack().await?;
                    purged += 1;
                }
                if let Some(ledger) = &store
                    && let Err(error) = ledger.forget_plain(&ids).await
                {
                    tracing::warn!(%error, "the purged jobs' steps and checkpoints stay in Postgres");
                    store = None;
                }
            }
            Ok(())
        };
        let ended = purging.await;
        self.finish("purge", purged, ended).await
    }

    /// Sends jobs back to the queue where each failed, with fresh attempts, and
    /// returns how many went. `report` sees each result. A job whose queue is
    /// unknown, missing or full stays; a broker that stops confirming ends the pass.
    ///
    /// A job of the ledger is restarted there, so the pass needs its database.
    pub async fn replay(
        mut self,
        mut report: impl FnMut(&DeadJob, Result<(), PublishError>),
    ) -> Result<usize, Error> {
        let publishing = &Arc::new(PublishConnection::new(&self.config));
        let store = ledger::open(&self.config, publishing)?;
        let mut resender = Resender::new(publishing, store.as_deref(), self.gap);
        let (mut replayed, mut removed, mut ended) = (0, 0, Ok(()));
        while ended.is_ok() {
            match self.next_jobs().await {
                Ok(Some(jobs)) => resender.add(self.edit_all(jobs, &mut report)),
                Ok(None) => break,
                Err(error) => ended = Err(error),
            }
            // After a stop or a failure, the copies in flight are still awaited and acked.
            loop {
                let (job, result) = tokio::select! {
                    biased;
                    () = &mut self.stop => {
                        resender.stop();
                        continue;
                    }
                    sent = resender.next() => match sent {
                        Some(sent) => sent,
                        None => break,
                    },
                };
                let settled = match &result {
                    Ok(()) | Err(PublishError::Needless { .. }) => {
                        replayed += usize::from(result.is_ok());
                        removed += 1;
                        let acked = job.delivery.ack().await;
                        report(&job, result);
                        acked
                    }
                    Err(
                        error @ (PublishError::NotSent { .. } | PublishError::Unconfirmed { .. }),
                    ) => Err(Error::new(ErrorKind::Broker, error.to_string())),
                    Err(_) => {
                        report(&job, result);
                        Ok(())
                    }
                };
                if settled.is_err() {
                    resender.stop();
                    ended = ended.and(settled);
                }
            }
        }
        if let Some(store) = &store {
            store.flush().await;
        }
        publishing.close().await;
        self.finish("replay", removed, ended).await.map(|_| replayed)
    }

    /// Gives each job its edit, if the pass has one. A job that cannot be edited is reported, and stays.
    fn edit_all(
        &self,
        mut jobs: Vec<DeadJob>,
        report: &mut impl FnMut(&DeadJob, Result<(), PublishError>),
    ) -> Vec<DeadJob> {
        if let Some(edit) = &self.edit {
            jobs.retain_mut(|job| {
                let edited =
                    edit(job).map_err(|cause| report(job, Err(PublishError::Invalid { cause })));
                job.edited = edited.ok();
                job.edited.is_some()
            });
        }
        jobs
    }

    /// Ends the pass, and delivers its acks even if it failed. An error says how many
    /// jobs it acked.
    async fn finish(
        self,
        action: &str,
        acked: usize,
        ended: Result<(), Error>,
    ) -> Result<usize, Error> {
        let finished = self.browser.finish(acked).await;
        let doubt = if finished.is_err() { ", some of which may be in the DLQ again" } else { "" };
        ended.and(finished).map(|()| acked).map_err(|error| {
            let text = format!(
                "the {action} stopped after {acked} jobs{doubt}, and the rest stay: {error}"
            );
            Error::new(error.kind(), text)
        })
    }
}

/// Makes a pass end early when `stop` resolves, once the jobs in hand are settled.
pub fn stop_pass_on<'a>(
    pass: DeadLetters<'a>,
    stop: impl Future<Output = ()> + Send + 'a,
) -> DeadLetters<'a> {
    DeadLetters { stop: stop.boxed().fuse(), ..pass }
}

/// Makes a replay send what `edit` returns in place of each job's body. An error leaves
/// the job in the dead-letter queue.
pub fn edit_on_replay<'a>(
    pass: DeadLetters<'a>,
    edit: impl Fn(&DeadJob) -> Result<Envelope, String> + Send + 'a,
) -> DeadLetters<'a> {
    DeadLetters { edit: Some(Box::new(edit)), ..pass }
}

impl fmt::Debug for DeadLetters<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").field("total", &self.total()).finish_non_exhaustive()
    }
}
