//! Stores one run's steps and waits. A call that was paid for is written by a task of its own,
//! which outlasts an outage and the handler.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_core::{QueueName, internal::Backoff};
use futures_util::FutureExt;
use rust_decimal::Decimal;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::{Lease, cache::Cache};
use crate::{
    error::{Error, Refusal},
    handler::{Cached, Caching, Call, Reply, Steps, Wait, Waited},
    ledger::state::BatchId,
    postgres::{Database, Statements, row},
    runtime,
};

/// Others may be waiting for the value, so a write is tried again soon.
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const FIRST_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct RunSteps {
    pub database: Database,
    pub cache: Arc<Cache>,
    pub job: Uuid,
    pub queue: QueueName,
    /// `None` for a plain job.
    pub lease: Option<Arc<Lease>>,
    /// The run's outcome waits for these.
    pub writes: TaskTracker,
    pub is_used: Arc<AtomicBool>,
    /// Set once a write has found the batch at its budget.
    pub is_at_budget: Arc<AtomicBool>,
}

row! {
    struct Looked {
        signal: Option<Vec<u8>>,
        has_timed_out: bool,
        time_left: Option<Duration>,
    }
}

row! {
    struct Recorded {
        stands: bool,
        is_at_budget: bool,
    }
}

impl RunSteps {
    fn batch(&self) -> i64 {
        self.is_used.store(true, Relaxed);
        self.lease.as_ref().map_or(BatchId::PLAIN, |lease| lease.batch).0
    }

    async fn value(&self, digest: Uuid, reuses: i64) -> Result<Option<Vec<u8>>, Error> {
        let find = sql!("steps/find").bind(self.batch()).bind(self.job).bind(digest);
        Ok(self.database.values(find.bind(reuses)).await?.pop())
    }

    async fn write(&self, call: &Call) -> Result<Option<Vec<u8>>, Error> {
        if let Some(lease) = &self.lease {
            lease.store_new_cost(&self.database).await?;
        }
        let usage = serde_json::to_string(&call.usage).ok().filter(|_| !call.usage.is_empty());
        let record = |text: fn(&str) -> String| {
            sql!("steps/record")
                .bind(self.batch())
                .bind(self.job)
                .bind(call.digest)
                .bind(call.id)
                .bind(self.queue.as_str())
                .bind(text(&call.name))
                .bind(call.value.as_ref().ok())
                .bind(call.cost.to_string())
                .bind(&usage)
                .bind(i64::from(call.attempt))
                .bind(call.elapsed.as_secs_f64())
                .bind(call.value.as_ref().err().map(|error| text(error)))
                .bind(call.caching.map(|it| it.digest))
                .bind(call.caching.map(|it| it.duration.as_secs_f64()))
                .bind(call.was_made)
                .bind(call.taken.as_ref().map(|it| text(&it.limit)))
                .bind(call.taken.as_ref().map(|it| it.units as f64))
        };
        let recorded = self.database.all_with_text::<Recorded>(record).await?.pop();
        self.is_at_budget.fetch_or(recorded.as_ref().is_some_and(|it| it.is_at_budget), Relaxed);
        match recorded {
            Some(Recorded { stands: false, .. }) if call.value.is_ok() => {
                self.value(call.digest, 0).await
            }
            _ => Ok(None),
        }
    }
}

impl Steps for RunSteps {
    fn find(&self, digest: Uuid) -> Reply<'_, Option<Vec<u8>>> {
        Box::pin(async move {
            let own = self.value(digest, 1).await?;
            if own.is_some() || self.lease.as_ref().is_none_or(|lease| lease.origin.is_none()) {
                return Ok(own);
            }
            let inherit = sql!("steps/inherit").bind(self.batch()).bind(self.job).bind(digest);
            Ok(self.database.values(inherit.bind(self.queue.as_str())).await?.pop())
        })
    }

    fn ask_cache(&self, caching: Caching, call: Uuid) -> Reply<'_, Cached> {
        self.cache.ask(&self.database, caching, call).boxed()
    }

    fn reserve(&self, call: Uuid, estimate: Option<Decimal>) -> Reply<'_, bool> {
        Box::pin(async move {
            let estimate = estimate.or(self.is_at_budget.load(Relaxed).then_some(Decimal::ZERO));
            let lease = self.lease.as_ref().filter(|lease| lease.batch != BatchId::TRACKED);
            let Some((lease, estimate)) = lease.zip(estimate) else { return Ok(true) };
            lease.store_new_cost(&self.database).await?;
            let mut pause = FIRST_POLL;
            loop {
                let reserve = sql!("steps/reserve")
                    .bind(lease.batch.0)
                    .bind(call)
                    .bind(self.job)
                    .bind(lease.run);
                if let Some(fits) = self.database.value(reserve.bind(estimate.to_string())).await? {
                    return Ok(fits);
                }
                sleep(pause).await;
                pause = LONGEST_RETRY.min(2 * pause);
            }
        })
    }

    fn may_spend(&self) -> Reply<'_, bool> {
        Box::pin(async move {
            match self.lease.as_ref().filter(|lease| lease.batch != BatchId::TRACKED) {
                Some(lease) => {
                    self.database
                        .value(sql!("steps/may_spend").bind(lease.batch.0).bind(lease.job))
                        .await
                }
                None => Ok(true),
            }
        })
    }

    fn record(&self, call: Call) -> Reply<'static, Option<Vec<u8>>> {
        let steps = self.clone();
        let writing = async move {
            let mut failures = 0u32;
            loop {
                match steps.write(&call).await {
                    Err(error) if error.refusal() != Some(Refusal::Permanent) => {
                        if failures.is_multiple_of(60) {
                            tracing::warn!(step = call.name, %error, "keeping a step until it can be stored");
                        }
                        failures = failures.saturating_add(1);
                        sleep(Backoff::RECOVERY.after(failures).min(LONGEST_RETRY)).await;
                    }
                    written => return written,
                }
            }
        };
        let task = self.writes.spawn_on(writing, runtime::handle());
        task.map(|ended| {
            ended.unwrap_or_else(|_| Err(Error::unavailable("the step's write ended")))
        })
        .boxed()
    }

    fn wait<'a>(&'a self, wait: &'a Wait<'_>) -> Reply<'a, Waited> {
        Box::pin(async move {
            if wait.begins_anew {
                self.database
                    .execute(
                        sql!("steps/forget_sleeps")
                            .bind(self.batch())
                            .bind(self.job)
                            .bind(wait.name),
                    )
                    .await?;
            }
            let look = sql!("steps/wait").bind(self.batch()).bind(self.job).bind(wait.name);
            let look = look
                .bind(wait.sleep.unwrap_or_default())
                .bind(wait.timeout.map(|it| it.as_secs_f64()));
            Ok(match self.database.optional(look).await? {
                Some(Looked { signal: Some(json), .. }) => Waited::Signal(json),
                Some(Looked { has_timed_out: true, .. }) => Waited::TimedOut,
                looked => Waited::Open(looked.and_then(|it| it.time_left)),
            })
        })
    }
}
